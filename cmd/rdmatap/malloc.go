package main

// glibc gives each thread that calls malloc an arena of its own, which keeps what
// it has freed. Queues are made on whichever thread runs the control loop, so each
// rebuild would leave hundreds of KiB in another arena. One arena is enough, since
// nothing allocates for a frame. It is set before Go starts its first threads.

/*
#include <malloc.h>

__attribute__((constructor)) static void use_one_arena(void) {
#ifdef M_ARENA_MAX
	mallopt(M_ARENA_MAX, 1);
#endif
}
*/
import "C"
