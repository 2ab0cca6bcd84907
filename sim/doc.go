// Package sim holds the tests that prove the simulated card with programs that
// run on real ones. The simulator itself is in the packages below it:
//
//	nic      the card, in the terms of its firmware
//	uverbs   the fast front end, which stands in for the kernel
//	pci      the other front end: a PCI function under the real kernel
//	vm       a QEMU guest on the host's files
//	tap      the links at both ends of the cable
//	packet   the card's parser, checksums, segmenter and hash
//	shim     the library that leads libibverbs to the card
//	simctl   configuration, counters, rules, violations and faults
//	lab      the namespaces and processes around a card
//	simtest  labs for tests
//	testpmd  DPDK's testpmd as a bridge on the card
//	frontend a virtual machine's side of a vhost-user socket
package sim
