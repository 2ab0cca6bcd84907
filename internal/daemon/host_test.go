package daemon_test

import (
	"cmp"
	"context"
	"errors"
	"flag"
	"fmt"
	"os"
	"reflect"
	"regexp"
	"runtime"
	"runtime/debug"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"go.uber.org/zap"
	"go.uber.org/zap/zaptest/observer"

	"github.com/rdmatap/rdmatap/internal/control"
	"github.com/rdmatap/rdmatap/internal/daemon"
	"github.com/rdmatap/rdmatap/internal/daemon/store"
	"github.com/rdmatap/rdmatap/internal/nic"
	"github.com/rdmatap/rdmatap/sim/simtest"
	"github.com/rdmatap/rdmatap/test/fake"
)

func TestMain(m *testing.M) {
	// A daemon tunes the runtime for itself alone, unless the environment has done so.
	os.Setenv("GOGC", "100")
	os.Setenv("GOMAXPROCS", "8")
	runtime.GOMAXPROCS(8)
	debug.SetGCPercent(400)
	os.Unsetenv("NOTIFY_SOCKET")
	m.Run()
}

// host is a fake machine on which real daemons of one role run.
type host struct {
	*fake.Machine
	t         *testing.T
	serves    bool
	processes []*process
	// patience is that of the daemons that start from now on.
	patience time.Duration
	config   daemon.Config
}

// unending is a patience that no slow machine exhausts.
const unending = time.Hour

// inBothRoles runs a test for `up` and for `serve`.
func inBothRoles(t *testing.T, test func(*host)) {
	t.Parallel()
	for name, serves := range map[string]bool{"up": false, "serve": true} {
		(&host{t: t, serves: serves}).run(name, test)
	}
}

// run runs a subtest in the same role, on a machine of its own.
func (h *host) run(name string, test func(*host)) {
	h.t.Run(name, func(t *testing.T) {
		t.Parallel()
		sub := &host{Machine: fake.New(t), t: t, serves: h.serves, patience: unending}
		t.Cleanup(sub.end)
		test(sub)
	})
}

func (h *host) end() {
	for _, p := range h.processes {
		p.stop()
		if h.t.Failed() {
			for _, line := range p.log.All() {
				h.t.Logf("%s: %s %v", p.name, line.Message, line.ContextMap())
			}
		}
	}
}

var everyCall = flag.Bool("every-call", false, "try each repetition of the calls that only look, too")

// onlyLooks matches the calls that each round repeats. They are most of all calls.
var onlyLooks = regexp.MustCompile(`\.(Latest|State|Read|Dropped|OutOfBuffer|OffloadsInUse|Harden|Uppers|Segments|Conflicts|Check|Groups|Presence|Counts|SharePlaces|Paths|Send)$`).MatchString

// atEachCall learns the calls that act makes after prepare, and runs a subtest for each, on a
// machine that prepare has set up. Rounds run beside act, so a subtest may not see its call.
func (h *host) atEachCall(prepare func(*host), act func(*host) error, test func(*host, fake.Call)) {
	prepare(h)
	h.ResetCalls()
	h.must(act(h))
	for _, call := range h.ResetCalls() {
		if onlyLooks(call.Kind) && call.N > 1 && !*everyCall {
			continue
		}
		h.run(call.String(), func(h *host) {
			prepare(h)
			h.ResetCalls()
			test(h, call)
		})
	}
}

func (h *host) must(err error) {
	h.t.Helper()
	if err != nil {
		h.t.Fatal(err)
	}
}

func (h *host) equal(what string, got, want any) {
	h.t.Helper()
	if !reflect.DeepEqual(got, want) {
		h.t.Errorf("%s:\n got %+v\nwant %+v", what, got, want)
	}
}

func (h *host) eventually(what string, done func() bool) {
	h.t.Helper()
	simtest.Eventually(h.t, what, done)
}

// process is a daemon. Its name is its version, so `show` tells who answers.
type process struct {
	*fake.Process
	name        string
	log         *observer.ObservedLogs
	cancel      func()
	ready, done chan struct{}
	// own is valid once ready is closed, and err once done is.
	own []control.Status
	err error
	// unwanted is closed by the test, and killed at the process's death.
	unwanted, killed chan struct{}
	die              func()
}

// spawn starts a daemon, and does not wait. `serve` takes its own settings from the wish.
// With dial it replaces the running one.
func (h *host) spawn(wish control.Wish, dial func(store.Seat) (*control.Conn, error)) *process {
	ctx, cancel := context.WithCancel(context.Background())
	core, log := observer.New(zap.DebugLevel)
	p := &process{
		Process: h.NewProcess(), name: fmt.Sprint("daemon", len(h.processes)), log: log,
		cancel: cancel, ready: make(chan struct{}), done: make(chan struct{}),
	}
	h.processes = append(h.processes, p)
	p.unwanted, p.killed = make(chan struct{}), make(chan struct{})
	p.die = sync.OnceFunc(func() {
		p.Kill()
		cancel()
		close(p.killed)
	})
	role := daemon.Up(p.Dir, wish)
	if h.serves {
		role = daemon.Serve(p.Dir, control.Wish{Spec: nic.Spec{Metrics: wish.Spec.Metrics}, Named: wish.Named}, 1, cmp.Or(h.config, daemon.NoConfig))
	}
	world := daemon.World{
		Card: p.Process, Endpoints: p.OpenTAP, TAPs: func() daemon.Finder { return p.Process }, Dial: p.untilKilled(dial), KillSwitch: p.armKillSwitch, Patience: h.patience,
		FreeMemory: func() {}, // each would collect the garbage of all the others
	}
	go func() {
		defer close(p.done)
		defer func() {
			if errors.Is(p.err, daemon.ErrAbandoned) {
				p.die()
			}
		}()
		p.err = daemon.Run(ctx, daemon.Process{
			Role: role, Dir: p.Dir, Version: p.name, NewLogger: func(string) *zap.Logger { return zap.New(core) }, Replace: dial != nil,
			World: world, Unwanted: p.unwanted,
			Ready: func(own []control.Status) error {
				p.own = own
				close(p.ready)
				return nil
			},
		})
	}()
	return p
}

// untilKilled has the process's connections end with it.
func (p *process) untilKilled(dial func(store.Seat) (*control.Conn, error)) func(store.Seat) (*control.Conn, error) {
	return func(seat store.Seat) (*control.Conn, error) {
		conn, err := dial(seat)
		if err == nil {
			go func() {
				select {
				case <-p.killed:
				case <-p.done:
				}
				conn.UnixConn.Close()
			}()
		}
		return conn, err
	}
}

func (p *process) armKillSwitch() (trigger *os.File, disarm func(), err error) {
	fuse, trigger, err := os.Pipe()
	go func() {
		if n, _ := fuse.Read(make([]byte, 1)); n != 0 {
			p.die()
		}
	}()
	return trigger, func() { fuse.Close(); trigger.Close() }, err
}

func (p *process) hasLogged(text string) bool { return p.log.FilterMessageSnippet(text).Len() != 0 }

// started waits until the daemon is ready or has ended.
func (p *process) started() error {
	select {
	case <-p.ready:
		return nil
	case <-p.done:
		return p.err
	}
}

func isClosed(c <-chan struct{}) bool {
	select {
	case <-c:
		return true
	default:
		return false
	}
}

func (p *process) running() bool { return !isClosed(p.done) }

// stop is SIGTERM, and kill SIGKILL. Both wait.
func (p *process) stop() {
	p.cancel()
	<-p.done
}

func (p *process) kill() {
	p.die()
	<-p.done
}

// daemon returns the latest one.
func (h *host) daemon() *process { return h.processes[len(h.processes)-1] }

// ensureServe starts `serve`, if that is the role and it does not run.
func (h *host) ensureServe() {
	h.t.Helper()
	if h.serves && !slices.ContainsFunc(h.processes, (*process).running) {
		h.must(h.spawn(control.Wish{}, nil).started())
	}
}

// wish reads settings in the form "name=web0 mtu=1400".
func (h *host) wish(settings string) control.Wish {
	h.t.Helper()
	wish := control.Wish{Spec: nic.Spec{Parent: fake.Parent}}
	for word := range strings.FieldsSeq(settings) {
		key, value, _ := strings.Cut(word, "=")
		setting, known := nic.Lookup(nic.Key(key))
		if !known {
			h.t.Fatalf("there is no setting %q", key)
		}
		h.must(setting.Parse(&wish.Spec, value))
		wish.Named = append(wish.Named, setting.Key)
	}
	return wish
}

// tryStart is `rdmatap up` or `rdmatap add`.
func (h *host) tryStart(settings string) (control.Status, error) {
	if h.serves {
		h.ensureServe()
		return h.Dir.Add(h.t.Context(), h.wish(settings), control.Owner{})
	}
	p := h.spawn(h.wish(settings), nil)
	if err := p.started(); err != nil || len(p.own) == 0 {
		return control.Status{}, err
	}
	return p.own[0], nil
}

func (h *host) start(settings string) control.Status {
	h.t.Helper()
	status, err := h.tryStart(settings)
	h.must(err)
	return status
}

// restart starts the daemon again, for a NIC that was started with those settings.
func (h *host) restart(settings string) {
	h.t.Helper()
	h.must(h.spawn(h.wish(settings), nil).started())
}

func (h *host) set(name, settings string) error {
	return h.Dir.Set(h.t.Context(), name, h.wish(settings))
}

func (h *host) show(name string) control.Status {
	h.t.Helper()
	status, err := h.Dir.Show(h.t.Context(), name)
	h.must(err)
	return status
}

func (h *host) stats(name string) nic.Stats {
	h.t.Helper()
	stats, err := h.Dir.Stats(h.t.Context(), name)
	h.must(err)
	return stats.Stats
}

// frames returns a NIC's counts of received and of sent frames.
func (h *host) frames(name string) [2]uint64 { return framesOf(h.stats(name)) }

func framesOf(stats nic.Stats) (counts [2]uint64) {
	for _, queue := range stats.Queues {
		counts[0], counts[1] = counts[0]+queue.Rx.Frames, counts[1]+queue.Tx.Frames
	}
	return counts
}

func (h *host) record(name string) store.Record {
	h.t.Helper()
	record, err := store.Read(h.Dir, name)
	h.must(err)
	return record
}

// files lists the run directory, but for the lock and the socket of `serve`.
func (h *host) files() (names []string) {
	entries, err := os.ReadDir(string(h.Dir))
	h.must(err)
	for _, entry := range entries {
		if !strings.HasPrefix(entry.Name(), "serve.") {
			names = append(names, entry.Name())
		}
	}
	return names
}

func has(frames [][]byte, frame []byte) bool {
	// A frame may have kept its FCS.
	return slices.ContainsFunc(frames, func(other []byte) bool { return strings.HasPrefix(string(other), string(frame)) })
}

// framesPerCheck is how many carries sends each way.
const framesPerCheck = 3

// carries checks that unicast and broadcast cross between a TAP and a VLAN of the wire. No frame is sent twice.
func (h *host) carries(link string, vlan int) {
	h.t.Helper()
	tap, exists := h.TAPs()[link]
	if !exists {
		h.t.Fatalf("there is no TAP %q", link)
	}
	in := [framesPerCheck][]byte{fake.Frame(tap.MAC, fake.PeerMAC, 46), fake.Frame(tap.MAC, fake.PeerMAC, tap.MTU), fake.Frame(fake.Broadcast, fake.PeerMAC, 46)}
	out := [framesPerCheck][]byte{fake.Frame(fake.PeerMAC, tap.MAC, 46), fake.Frame(fake.PeerMAC, tap.MAC, tap.MTU), fake.Frame(fake.PeerMAC, tap.MAC, 46)}
	for i := range framesPerCheck {
		if h.Deliver(fake.Tagged(in[i], vlan)) == 0 {
			h.t.Fatalf("no rule passes frame %d for %q: %q", i, link, h.Held())
		}
		h.Send(link, out[i])
	}
	for i := range framesPerCheck {
		h.eventually(fmt.Sprintf("frame %d from the wire to %s", i, link), func() bool { return has(h.Received(link), in[i]) })
		h.eventually(fmt.Sprintf("frame %d from %s to the wire", i, link), func() bool { return has(h.Sent(), fake.Tagged(out[i], vlan)) })
	}
}

// works waits until a NIC says that it has no problem, and then checks that it has none.
func (h *host) works(name string) {
	h.t.Helper()
	var s control.Status
	if !simtest.Wait(func() bool { s = h.show(name); return s.State() == "up" && len(s.Problems) == 0 }) {
		h.t.Fatalf("%s stays %s, with the problems %q", name, s.State(), s.Problems)
	}
	h.carries(s.Link, s.Settings.VLAN)
}

// leftovers is all that a NIC may leave on the machine.
type leftovers struct {
	TAPs        map[string]fake.TAP
	Held, Files []string
}

func (h *host) leftovers() leftovers { return leftovers{h.TAPs(), h.Held(), h.files()} }
