#ifndef PLATE_H
#define PLATE_H

/* A square plate whose top edge is held at 100 degrees and whose other edges are held at 0. */
typedef struct {
    int size;
    double *now, *next;
} Plate;

int plate_init(Plate *plate, int size);

/* One Jacobi sweep. Returns the largest change in any cell. */
double plate_step(Plate *plate);

int plate_write_image(const Plate *plate, const char *path);

#endif
