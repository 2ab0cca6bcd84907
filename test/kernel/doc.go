// Package kernel tests rdmatap on Linux's own mlx5 drivers, in guests of
// `mlx5sim vm`. `make test-kernel` runs it; it needs the build tag "kernel".
// `make test-upgrade` runs only TestUpgrade, which also needs the tag "upgrade".
//
// A boot takes long, so each test in guests_test.go is one guest, and its
// subtests are checks that share it. To add a check, write a func(*host), add it
// to a guest's list, and undo by h.undo whatever it changes.
package kernel
