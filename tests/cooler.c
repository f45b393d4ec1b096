/* A stand-in for a legacy program. It reads "rate amplitude mode" and prints a table with six
   digits. If the rate is above 2.2, the mode says how it misbehaves. */
#include <math.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

int main(int count, char **arguments) {
    double rate, amplitude;
    char mode[32];
    FILE *input = count > 1 ? fopen(arguments[1], "r") : stdin;
    if (!input || fscanf(input, "%lf %lf %31s", &rate, &amplitude, mode) != 3) return 64;
    int rows = 41, trouble = rate > 2.2;
    if (!strcmp(mode, "unlicensed")) return fprintf(stderr, "no licence for cooler\n"), 3;
    if (trouble && !strcmp(mode, "crash")) fprintf(stderr, "mesh is tangled\n"), abort();
    if (trouble && !strcmp(mode, "garbage")) return printf("\x01\xff core dumped ####\n"), 0;
    if (trouble && !strcmp(mode, "short")) rows = 17;
    if (trouble && !strcmp(mode, "hang")) {
        /* A child, and a grandchild that leaves the session, as a daemon does. */
        if (!fork() && !fork()) setsid();
        sleep(600);
    }
    FILE *output = fopen("out.txt", "w");
    fprintf(output, "Cooler 1.0\n\ntime value\n");
    for (int i = 0; i < rows; i++) {
        double value = amplitude * exp(-rate * 0.1 * i);
        if (trouble && !strcmp(mode, "stars") && i == 9) fprintf(output, "%g ******\n", 0.1 * i);
        else fprintf(output, "%g %g\n", 0.1 * i, value);
    }
    return fclose(output);
}
