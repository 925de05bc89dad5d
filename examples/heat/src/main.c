#include <stdio.h>
#include <stdlib.h>

#include "plate.h"

int main(int argc, char **argv)
{
    Plate plate;
    if (argc != 4 || atoi(argv[1]) < 3 || plate_init(&plate, atoi(argv[1])) != 0) {
        fprintf(stderr, "usage: heat SIZE STEPS IMAGE\n");
        return 2;
    }
    for (int step = 1; step <= atoi(argv[2]); step++) {
        double change = plate_step(&plate);
        if (step % 500 == 0) {
            printf("step %d: change %.3g\n", step, change);
            fflush(stdout);
        }
    }
    printf("centre: %.1f degrees\n", plate.now[plate.size / 2 * (plate.size + 1)]);
    if (plate_write_image(&plate, argv[3]) != 0) {
        perror(argv[3]);
        return 1;
    }
    return 0;
}
