package daemon

import (
	"errors"
	"sync"
)

// parallel bounds the NICs that the daemon opens or closes at once, since each takes a
// thread while it waits for the kernel.
const parallel = 4

// parallelWaits is for work that mostly sleeps, as a NIC does for up to two seconds while it asks
// whether its addresses are free. As many clients may add NICs at once.
const parallelWaits = 32

// forEach runs work for each item, [parallel] at a time, and joins the errors.
func forEach[T any](items []T, work func(T) error) error { return forEachUpTo(parallel, items, work) }

func forEachUpTo[T any](atOnce int, items []T, work func(T) error) error {
	errs, slots := make([]error, len(items)), make(chan struct{}, atOnce)
	var working sync.WaitGroup
	for i, item := range items {
		slots <- struct{}{}
		working.Go(func() {
			defer func() { <-slots }()
			errs[i] = work(item)
		})
	}
	working.Wait()
	return errors.Join(errs...)
}
