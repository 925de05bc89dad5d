MPICC ?= mpicc

plate: plate.c
	$(MPICC) -O2 -o $@ plate.c -lm
