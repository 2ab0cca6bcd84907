package daemon_test

import (
	"encoding/json"
	"net"
	"os"
	"slices"
	"sync"

	"golang.org/x/sys/unix"

	"github.com/rdmatap/rdmatap/internal/control"
	"github.com/rdmatap/rdmatap/internal/daemon/store"
)

// line is a message of a hand-over, as it is sent.
type line struct {
	text  json.RawMessage
	files []*os.File
	// step is the request's verb, or the step of any other message.
	step string
}

func parseLine(text []byte) (l line, files int) {
	var m struct {
		Verb, Step string
		Files      int
	}
	_ = json.Unmarshal(text, &m) // An empty step shows a failure.
	return line{text: text, step: m.Verb + m.Step}, m.Files
}

func readAnyLine(from *control.Conn) (line, error) {
	text, err := control.Receive[json.RawMessage](from)
	if err != nil {
		return line{}, err
	}
	l, files := parseLine(text)
	l.files, err = from.TakeFiles(files)
	return l, err
}

// readLine skips progress, which may come at any time.
func readLine(from *control.Conn) (line, error) {
	l, err := readAnyLine(from)
	if l.step == "progress" {
		return readLine(from)
	}
	return l, err
}

func (l line) closeFiles() {
	for _, file := range l.files {
		file.Close()
	}
}

// socketPair returns the two ends of a connection.
func (h *host) socketPair() (ends [2]*control.Conn) {
	fds, err := unix.Socketpair(unix.AF_UNIX, unix.SOCK_STREAM|unix.SOCK_CLOEXEC, 0)
	h.must(err)
	for i, fd := range fds {
		file := os.NewFile(uintptr(fd), "socket")
		conn, err := net.FileConn(file)
		file.Close()
		h.must(err)
		ends[i] = &control.Conn{UnixConn: conn.(*net.UnixConn)}
	}
	return ends
}

// dialOnce gives a daemon a connection for its first try. Any later one is real.
func dialOnce(conn *control.Conn) func(store.Seat) (*control.Conn, error) {
	return func(seat store.Seat) (*control.Conn, error) {
		first := conn
		if conn = nil; first == nil {
			return seat.Dial()
		}
		return first, nil
	}
}

// relay stands between the two processes of a hand-over. The test moves each message.
type relay struct {
	*host
	old, new *process
	conns    map[*process]*control.Conn
	hangUp   func()
}

// beginHandOver starts a process that is to replace the latest one, which runs web0.
func (h *host) beginHandOver(settings string) *relay {
	toOld, err := h.Dir.Dial("web0")
	h.must(err)
	ends := h.socketPair()
	r := &relay{host: h, old: h.daemon(), new: h.spawn(h.wish(settings), dialOnce(ends[0]))}
	r.conns = map[*process]*control.Conn{r.old: toOld, r.new: ends[1]}
	r.hangUp = sync.OnceFunc(func() {
		toOld.Close()
		ends[1].Close()
	})
	h.t.Cleanup(r.hangUp)
	return r
}

// steps lists the messages of a hand-over of so many NICs.
func steps(nics int) []string {
	return slices.Concat([]string{"hand-over", "process"}, slices.Repeat([]string{"nic"}, nics), []string{"joined"},
		slices.Repeat([]string{"move", "standing-by", "yielded"}, nics+1), []string{"moved", "ready", "retired", "committed", "done"})
}

// stepsBefore lists those that come before a step.
func stepsBefore(step string, nics int) []string {
	all := steps(nics)
	return all[:slices.Index(all, step)]
}

func (r *relay) parties(step string) (sender, receiver *process) {
	if slices.Contains([]string{"hand-over", "joined", "standing-by", "ready", "committed"}, step) {
		return r.new, r.old
	}
	return r.old, r.new
}

// passUnlessRefused is pass for a side with little patience. It ends after any other message.
func (r *relay) passUnlessRefused(steps []string) {
	for _, step := range steps {
		sender, receiver := r.parties(step)
		l, err := readLine(r.conns[sender])
		if err != nil {
			return
		}
		err = control.Send(r.conns[receiver], l.text, l.files...)
		if l.closeFiles(); err != nil || l.step != step {
			return
		}
	}
}

// letGo gives a message that is held, and lets the rest flow.
func (r *relay) letGo(held line) {
	_, receiver := r.parties(held.step)
	_ = control.Send(r.conns[receiver], held.text, held.files...) // It may have gone.
	held.closeFiles()
	r.flow()
}

// flow moves all messages as they come.
func (r *relay) flow() {
	var moving sync.WaitGroup
	for from, to := range map[*process]*process{r.old: r.new, r.new: r.old} {
		moving.Go(func() {
			for l, err := readAnyLine(r.conns[from]); err == nil; l, err = readAnyLine(r.conns[from]) {
				_ = control.Send(r.conns[to], l.text, l.files...)
				l.closeFiles()
			}
			_ = r.conns[to].CloseWrite()
		})
	}
	r.t.Cleanup(func() {
		for _, conn := range r.conns {
			conn.UnixConn.Close()
		}
		moving.Wait()
	})
}

// take waits for the next message, and holds it.
func (r *relay) take(step string) line {
	r.t.Helper()
	sender, _ := r.parties(step)
	l, err := readLine(r.conns[sender])
	if err != nil || l.step != step {
		r.t.Fatalf("in place of %s: %s (%v)", step, l.text, err)
	}
	return l
}

func (r *relay) give(l line) {
	defer l.closeFiles()
	_, receiver := r.parties(l.step)
	r.must(control.Send(r.conns[receiver], l.text, l.files...))
}

// pass moves the next messages, and returns them.
func (r *relay) pass(steps ...string) (lines []line) {
	r.t.Helper()
	for _, step := range steps {
		lines = append(lines, r.take(step))
		r.give(lines[len(lines)-1])
	}
	return lines
}

// kill ends one side. The other hears of it by hangUp.
func (r *relay) kill(victim *process) {
	victim.die()
	r.conns[victim].Close()
	<-victim.done
}
