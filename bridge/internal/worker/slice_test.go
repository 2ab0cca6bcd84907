package worker

import (
	"testing"

	"golang.org/x/sys/unix"
)

func TestTheSliceIsShortOnlyInLightTrafficAndTheNiceValueLasts(t *testing.T) {
	const nice = 19
	w := start(t)
	var thread int
	w.Do(func() { thread = unix.Gettid() })
	attributes := func() *unix.SchedAttr {
		found, err := unix.SchedGetAttr(thread, 0)
		if err != nil {
			t.Fatal(err)
		}
		return found
	}
	if attributes().Runtime == 0 {
		t.Skip("a thread has a slice of its own from Linux 6.12")
	}
	isShort := func() bool { return attributes().Runtime == uint64(shortSlice) }
	await(t, "a short slice at rest", isShort)
	if err := unix.Setpriority(unix.PRIO_PROCESS, thread, nice); err != nil {
		t.Fatal(err)
	}

	task := addPipeTask(t, w, true)
	await(t, "the usual slice in a flood", func() bool { return !isShort() })
	w.Do(func() { task.flood = false })
	await(t, "a short slice after the flood", isShort)
	if got := attributes().Nice; got != nice {
		t.Errorf("the nice value is %d", got)
	}
}
