CFLAGS ?= -O2 -Wall

heat: src/main.o src/plate.o
	$(CC) $(LDFLAGS) -o $@ $^ -lm

src/main.o src/plate.o: src/plate.h
