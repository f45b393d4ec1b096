/* A driven mass on a spring, as an FMU of FMI 2 and 3 for co-simulation and model exchange.
   `fmu_plant.py` describes it, and adds the functions that have nothing to do. */
#include <math.h>
#include <stdbool.h>
#include <stdlib.h>
#include <string.h>

enum { MASS, STIFFNESS, DAMPING, WALL, KICK_TIME, SUBSTEP, TROUBLE, FORCE, BRAKE, X, V, DER_X, DER_V,
       GAP, SCALED, GAIN, GAIN_2, TIME, KICKED, COUNT };
enum { OK = 0, ERROR = 3 };
typedef void (*Log2)(void *, const char *, int, const char *, const char *, ...);
typedef void (*Log3)(void *, int, const char *, const char *);

static double v[COUNT]; /* global, as in some real exports */
static Log2 log2_;
static Log3 log3_;

static void *create(void) {
    v[MASS] = 1, v[STIFFNESS] = 3, v[DAMPING] = 0.3, v[WALL] = v[KICK_TIME] = 1e9, v[SUBSTEP] = 0.01;
    v[GAIN] = 2, v[GAIN_2] = 5;
    return v;
}

static double acceleration(double x, double speed) {
    return (v[FORCE] - v[STIFFNESS] * x - v[DAMPING] * (1 + 3 * v[BRAKE]) * speed) / v[MASS];
}

static void update(void) {
    v[DER_X] = v[V], v[DER_V] = acceleration(v[X], v[V]), v[GAP] = v[WALL] - v[X];
    v[SCALED] = v[GAIN] * v[X] + v[GAIN_2];
}

static int misbehave(void) {
    if (v[STIFFNESS] <= 7 || v[TIME] < 1) return OK;
    if (v[TROUBLE] == 1) *(volatile int *)0 = 1;
    while (*(volatile double *)&v[TROUBLE] == 2) {}
    if (v[TROUBLE] == 3) exit(7);
    if (v[TROUBLE] != 4) return OK;
    if (log2_) log2_(0, "plant", ERROR, "logStatusError", "The spring broke at %g N/m", 7.0);
    if (log3_) log3_(0, ERROR, "logStatusError", "The spring broke at 7 N/m");
    return ERROR;
}

static void handle_events(void) {
    if (v[X] >= v[WALL] && v[V] > 0) v[V] = -v[V], v[X] = v[WALL] - 1e-12;
    if (v[TIME] >= v[KICK_TIME] && !v[KICKED]) v[V] += 1, v[KICKED] = 1;
}

static int step(double time, double length) {
    if (v[TROUBLE] == 5) { /* one step of Euler's method, as many exports take */
        update(), v[X] += length * v[DER_X], v[V] += length * v[DER_V];
        return OK;
    }
    int parts = (int)ceil(length / v[SUBSTEP]);
    for (double h = length / parts; parts--;) {
        double x = v[X], s1 = v[V], a1 = acceleration(x, s1);
        double s2 = s1 + h / 2 * a1, a2 = acceleration(x + h / 2 * s1, s2);
        double s3 = s1 + h / 2 * a2, a3 = acceleration(x + h / 2 * s2, s3);
        double s4 = s1 + h * a3, a4 = acceleration(x + h * s3, s4);
        v[X] += h / 6 * (s1 + 2 * s2 + 2 * s3 + s4), v[V] += h / 6 * (a1 + 2 * a2 + 2 * a3 + a4);
    }
    v[TIME] = time + length;
    return misbehave();
}

#define SET(name, type) \
    int name(void *c, const unsigned *r, size_t n, const type *values) { \
        for (size_t i = 0; i < n; i++) { \
            v[r[i]] = *values++; \
            if (r[i] == GAIN && log3_) v[GAIN_2] = *values++; /* an array in FMI 3 */ \
        } \
        return OK; \
    }
#define GET(name, type) \
    int name(void *c, const unsigned *r, size_t n, type *values) { \
        update(); \
        for (size_t i = 0; i < n; i++) values[i] = v[r[i]]; \
        return OK; \
    }
#define EQUATIONS(fmi, derivatives) \
    int fmi##SetTime(void *c, double time) { v[TIME] = time; return OK; } \
    int fmi##SetContinuousStates(void *c, double *x) { memcpy(v + X, x, 2 * sizeof *x); return OK; } \
    int fmi##GetContinuousStates(void *c, double *x) { memcpy(x, v + X, 2 * sizeof *x); return OK; } \
    int fmi##GetNominalsOfContinuousStates(void *c, double *x) { x[0] = x[1] = 1; return OK; } \
    int fmi##GetEventIndicators(void *c, double *z) { update(); *z = v[GAP]; return OK; } \
    int fmi##derivatives(void *c, double *x) { \
        update(); memcpy(x, v + DER_X, 2 * sizeof *x); return misbehave(); \
    }

void *fmi2Instantiate(char *name, int type, char *guid, char *resources, Log2 *callbacks) {
    log2_ = *callbacks;
    return create();
}
SET(fmi2SetReal, double) SET(fmi2SetInteger, int) SET(fmi2SetBoolean, int) GET(fmi2GetReal, double)
EQUATIONS(fmi2, GetDerivatives)
int fmi2SetString(void *c, const unsigned *r, size_t n, const char **values) {
    v[GAIN_2] = atof(*values);
    return OK;
}
int fmi2DoStep(void *c, double time, double length) { return step(time, length); }
int fmi2NewDiscreteStates(void *c, struct { int again, over, nominals, values, planned; double when; } *e) {
    handle_events();
    e->again = e->over = e->nominals = 0, e->values = 1, e->planned = !v[KICKED], e->when = v[KICK_TIME];
    return OK;
}

void *fmi3InstantiateModelExchange(char *name, char *token, char *resources, bool visible, bool logging,
                                   void *environment, Log3 log) {
    log3_ = log;
    return create();
}
void *fmi3InstantiateCoSimulation(char *name, char *token, char *resources, bool visible, bool logging,
                                  bool events, bool early, void *needed, size_t count,
                                  void *environment, Log3 log) {
    log3_ = log;
    return create();
}
SET(fmi3SetFloat64, double) SET(fmi3SetInt32, int) SET(fmi3SetBoolean, bool) GET(fmi3GetFloat64, double)
EQUATIONS(fmi3, GetContinuousStateDerivatives)
int fmi3DoStep(void *c, double time, double length) { return step(time, length); }
int fmi3UpdateDiscreteStates(void *c, bool *again, bool *over, bool *nominals, bool *values,
                             bool *planned, double *when) {
    handle_events();
    *again = *over = *nominals = false, *values = true, *planned = !v[KICKED], *when = v[KICK_TIME];
    return OK;
}
