package netlinkwatch_test

import (
	"sync"
	"testing"

	"github.com/rdmatap/rdmatap/test/nstest"
	"github.com/rdmatap/rdmatap/test/stdout"
)

// The example has no Output comment because it needs a link that someone changes.
func TestExamplePrintsEachChange(t *testing.T) {
	nstest.Run(t, func() {
		nstest.Shell(t, "ip link add eth0 type veth peer name far; ip link set eth0 up")
		printed, want := stdout.Capture(t), ""
		after := func(command, line string) {
			t.Helper()
			nstest.Shell(t, command)
			want += line + "\n"
			nstest.Eventually(t, line, func() bool { return len(printed()) >= len(want) })
			if got := printed(); got != want {
				t.Fatalf("the example printed %q, want %q", got, want)
			}
		}
		var example sync.WaitGroup
		example.Go(Example)
		after("true", "eth0: MTU 1500, carrier false")
		after("ip link set far up", "eth0: MTU 1500, carrier true")
		after("ip link set eth0 mtu 9000", "eth0: MTU 9000, carrier true")
		// A deletion takes the carrier first, which may or may not be seen by itself.
		after("ip link set eth0 down", "eth0: MTU 9000, carrier false")
		after("ip link delete eth0", "the link is gone")
		example.Wait()
	})
}
