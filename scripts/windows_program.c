/* For windows_checks.py: a listing of a decay, which crashes or hangs at a high rate if told to. */
#include <math.h>
#include <stdio.h>
#include <string.h>
#include <windows.h>

int main(int count, char **words) {
    double rate;
    char trouble[20] = "";
    FILE *input = count > 1 ? fopen(words[1], "r") : NULL;
    if (!input || fscanf(input, "%lf %19s", &rate, trouble) < 1) return 2;
    if (rate > 2 && !strcmp(trouble, "crash")) *(volatile int *)0 = 1;
    if (rate > 2 && !strcmp(trouble, "hang")) Sleep(INFINITE);
    printf("DECAY, RELEASE 2\n\n  TIME  LEVEL\n");
    for (int i = 0; i < 10; i++) printf("%6.2f %.7E\n", 0.2 * i, exp(-0.2 * i * rate));
    return 0;
}
