package lockstep

import (
	"os"
	"slices"
	"strings"
	"testing"
)

func TestParseThread(t *testing.T) {
	stat := "167 (a) (b c) S 2 0 0 0 -1 2129984 0 0 0 0 0 0 0 0 -51 0 1 0 372 0 0 18446744073709551615 0 0 0 0 0 0 0 2147483647 0 1 0 0 17 3 50 1 0 0 0\n"
	if got, err := parseThread(160, stat); got != (thread{pid: 160, tid: 167, name: "a) (b c", priority: 50}) || err != nil {
		t.Errorf("got %+v, %v", got, err)
	}
	for _, bad := range []string{"", "167 (a", "167 (a) S 2", strings.Replace(stat, "167", "x", 1)} {
		if got, err := parseThread(160, bad); err == nil {
			t.Errorf("%q gives %+v", bad, got)
		}
	}
}

func TestThisProcessIsAmongTheThreads(t *testing.T) {
	threads, err := listThreads()
	if err != nil || !slices.ContainsFunc(threads, func(th thread) bool { return th.pid == os.Getpid() && th.tid != th.pid }) {
		t.Errorf("got %+v, %v", threads, err)
	}
}

func TestEachThreadIsChargedToItsEnd(t *testing.T) {
	turns := Turns{Forwarder: Forwarder{PID: 300, HasConsole: true}, filler: 400}
	for th, want := range map[thread]role{
		{pid: 300, tid: 300, name: "dpdk-testpmd"}:    console,
		{pid: 300, tid: 302, name: "rte-worker-1"}:    forwarder,
		{pid: 300, tid: 303, name: "vhost-300"}:       vhost,
		{pid: 304, tid: 304, name: "vhost-300"}:       vhost,
		{pid: 9, tid: 9, name: "irq/35-mlx5_comp0@p"}: driver,
		{pid: 9, tid: 9, name: "napi/mlx0-8194"}:      driver,
		{pid: 9, tid: 9, name: "napi/wire0-8193"}:     farEnd,
		{pid: 9, tid: 9, name: "irq/32-virtio3-inpu"}: bystander,
		{pid: 400, tid: 400, name: "sh"}:              filler,
	} {
		if got := turns.roleOf(th); got != want {
			t.Errorf("%+v has role %d, want %d", th, got, want)
		}
	}
	// Any thread of a Go program may do its work.
	turns.Forwarder.HasConsole = false
	if got := turns.roleOf(thread{pid: 300, tid: 300}); got != forwarder {
		t.Errorf("the main thread has role %d", got)
	}
}

func TestTheCableIsEmptyOnceAllHasArrived(t *testing.T) {
	empty := cable{sent: 10, arrived: 5000}
	for now, want := range map[cable]bool{empty: true, {370, 5359}: false, {370, 5360}: true, {370, 5361}: true} {
		if now.emptySince(empty) != want {
			t.Errorf("%+v: want %v", now, want)
		}
	}
}
