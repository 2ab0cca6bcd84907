// Package port tests what the NICs of a port share with each other and with the host: its
// address list, its loopback and its counters.
package port
