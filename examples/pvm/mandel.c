/* The Mandelbrot set, a row at a time: the first task spawns workers and deals rows out to them.
 *
 * usage: mandel WORKERS > picture.pgm
 */
#include <pvm3.h>
#include <stdio.h>
#include <stdlib.h>

enum { WIDTH = 600, HEIGHT = 400, DEPTH = 2000, MOST_WORKERS = 64 };
enum { ROW = 1, PIXELS, STOP };

static char shade(double x0, double y0) {
    double x = 0, y = 0;
    for (int turn = 0; turn < DEPTH; turn++) {
        double next = x * x - y * y + x0;
        y = 2 * x * y + y0, x = next;
        if (x * x + y * y > 4) return 255 - 255 * 8 / (turn + 9);
    }
    return 0;
}

static void work(int parent) {
    int bytes, tag, sender, row;
    char pixels[WIDTH];
    while (pvm_bufinfo(pvm_recv(parent, -1), &bytes, &tag, &sender) >= 0 && tag == ROW) {
        pvm_upkint(&row, 1, 1);
        for (int i = 0; i < WIDTH; i++)
            pixels[i] = shade(3.0 * i / WIDTH - 2, 2.0 * row / HEIGHT - 1);
        pvm_initsend(PvmDataDefault);
        pvm_pkint(&row, 1, 1);
        pvm_pkbyte(pixels, WIDTH, 1);
        pvm_send(parent, PIXELS);
    }
}

static void deal(int worker, int row) {
    pvm_initsend(PvmDataDefault);
    pvm_pkint(&row, 1, 1);
    pvm_send(worker, ROW);
}

static int lead(int count) {
    static char picture[HEIGHT][WIDTH];
    int workers[MOST_WORKERS], dealt = 0, bytes, tag, worker, row;
    if (count < 1 || count > MOST_WORKERS ||
        pvm_spawn("mandel", NULL, PvmTaskDefault, "", count, workers) != count) {
        fprintf(stderr, "mandel: cannot start %d workers\n", count);
        return 1;
    }
    for (; dealt < count; dealt++) deal(workers[dealt], dealt);
    for (int done = 0; done < HEIGHT; done++) {
        pvm_bufinfo(pvm_recv(-1, PIXELS), &bytes, &tag, &worker);
        pvm_upkint(&row, 1, 1);
        pvm_upkbyte(picture[row], WIDTH, 1);
        if (dealt < HEIGHT) deal(worker, dealt++);
    }
    pvm_initsend(PvmDataDefault);
    pvm_mcast(workers, count, STOP);
    printf("P5 %d %d 255\n", WIDTH, HEIGHT);
    return fwrite(picture, sizeof picture, 1, stdout) != 1;
}

int main(int argc, char **argv) {
    int parent = pvm_parent(), failed = 0;
    if (parent > 0) work(parent);
    else failed = lead(argc > 1 ? atoi(argv[1]) : 2);
    pvm_exit();
    return failed;
}
