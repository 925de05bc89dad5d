#include "plate.h"

#include <math.h>
#include <stdio.h>
#include <stdlib.h>

#define HOT 100.0

int plate_init(Plate *plate, int size)
{
    plate->size = size;
    plate->now = calloc((size_t)size * size, sizeof(double));
    plate->next = calloc((size_t)size * size, sizeof(double));
    if (!plate->now || !plate->next)
        return -1;
    for (int x = 0; x < size; x++)
        plate->now[x] = plate->next[x] = HOT;
    return 0;
}

double plate_step(Plate *plate)
{
    int n = plate->size;
    double *now = plate->now, *next = plate->next, change = 0;
    for (int y = 1; y < n - 1; y++)
        for (int at = y * n + 1; at < (y + 1) * n - 1; at++) {
            next[at] = (now[at - 1] + now[at + 1] + now[at - n] + now[at + n]) / 4;
            change = fmax(change, fabs(next[at] - now[at]));
        }
    plate->now = next;
    plate->next = now;
    return change;
}

int plate_write_image(const Plate *plate, const char *path)
{
    FILE *image = fopen(path, "wb");
    if (!image)
        return -1;
    fprintf(image, "P5 %d %d 255\n", plate->size, plate->size);
    for (int at = 0; at < plate->size * plate->size; at++)
        fputc((int)(plate->now[at] / HOT * 255), image);
    return fclose(image);
}
