/* A heated block with a slow sensor, as an FMU for co-simulation under FMI 2.
   It stands in for what your modelling tool exports. The block starts at room temperature. */
#include <math.h>
#include <stdlib.h>

enum { CAPACITY, CONDUCTANCE, LAG, POWER, ROOM, SENSOR, LOSS, BLOCK, COUNT };
enum { OK = 0, ERROR = 3 };

void *fmi2Instantiate(void) {
    double *v = calloc(COUNT, sizeof *v);
    if (v) v[CAPACITY] = 500, v[CONDUCTANCE] = 1, v[LAG] = 10, v[ROOM] = 293.15;
    return v;
}

void fmi2FreeInstance(double *v) { free(v); }

int fmi2ExitInitializationMode(double *v) {
    v[SENSOR] = v[BLOCK] = v[ROOM];
    return OK;
}

int fmi2SetReal(double *v, const unsigned *references, size_t count, const double *values) {
    for (size_t i = 0; i < count; i++) v[references[i]] = values[i];
    return OK;
}

int fmi2GetReal(double *v, const unsigned *references, size_t count, double *values) {
    v[LOSS] = v[CONDUCTANCE] * (v[BLOCK] - v[ROOM]);
    for (size_t i = 0; i < count; i++) values[i] = v[references[i]];
    return OK;
}

/* The midpoint rule, in steps of at most 0.05 s. */
int fmi2DoStep(double *v, double time, double step, int final) {
    int parts = (int)ceil(step / 0.05);
    for (double h = step / parts; parts--;) {
        double rise = (v[POWER] - v[CONDUCTANCE] * (v[BLOCK] - v[ROOM])) / v[CAPACITY];
        double block = v[BLOCK] + h / 2 * rise;
        double sensor = v[SENSOR] + h / 2 * (v[BLOCK] - v[SENSOR]) / v[LAG];
        v[BLOCK] += h * (v[POWER] - v[CONDUCTANCE] * (block - v[ROOM])) / v[CAPACITY];
        v[SENSOR] += h * (block - sensor) / v[LAG];
    }
    return OK;
}

const char *fmi2GetTypesPlatform(void) { return "default"; }
const char *fmi2GetVersion(void) { return "2.0"; }

#define ACCEPT(name) int fmi2##name(void) { return OK; }
ACCEPT(SetDebugLogging) ACCEPT(SetupExperiment) ACCEPT(EnterInitializationMode) ACCEPT(Terminate)

#define REFUSE(name) int fmi2##name(void) { return ERROR; }
REFUSE(Reset) REFUSE(GetInteger) REFUSE(GetBoolean) REFUSE(GetString) REFUSE(SetInteger)
REFUSE(SetBoolean) REFUSE(SetString) REFUSE(GetFMUstate) REFUSE(SetFMUstate) REFUSE(FreeFMUstate)
REFUSE(SerializedFMUstateSize) REFUSE(SerializeFMUstate) REFUSE(DeSerializeFMUstate)
REFUSE(GetDirectionalDerivative) REFUSE(SetRealInputDerivatives) REFUSE(GetRealOutputDerivatives)
REFUSE(CancelStep) REFUSE(GetStatus) REFUSE(GetRealStatus) REFUSE(GetIntegerStatus)
REFUSE(GetBooleanStatus) REFUSE(GetStringStatus)
