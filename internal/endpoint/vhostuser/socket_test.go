package vhostuser

import (
	"fmt"
	"net"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"golang.org/x/sys/unix"

	"github.com/rdmatap/rdmatap/internal/endpoint"
	"github.com/rdmatap/rdmatap/internal/nic"
	"github.com/rdmatap/rdmatap/sim/frontend"
)

func openAt(t *testing.T, socket endpoint.SocketConfig) (*backEnd, error) {
	return tryOpen(t, endpoint.Config{Socket: socket})
}

func filesBeside(t *testing.T, path string) (names []string) {
	entries, err := os.ReadDir(filepath.Dir(path))
	check(t, err)
	for _, entry := range entries {
		names = append(names, entry.Name())
	}
	return names
}

func TestTheSocketAppearsWithItsOwnerAndMode(t *testing.T) {
	user, group := os.Geteuid(), os.Getegid()
	if user == 0 {
		user, group = 4242, 4343
	}
	type seen struct{ user, group, mode uint32 }
	ours := seen{uint32(os.Geteuid()), uint32(os.Getegid()), 0o600}
	for owner, want := range map[string]seen{
		"": ours, fmt.Sprint(user): {uint32(user), ours.group, 0o600},
		fmt.Sprint(user, ":", group): {uint32(user), uint32(group), 0o660}, fmt.Sprint(":", group): {ours.user, uint32(group), 0o660},
	} {
		for range 20 {
			path, first := socketPath(t), make(chan seen, 1)
			go func() {
				var status unix.Stat_t
				for unix.Lstat(path, &status) != nil {
				}
				first <- seen{status.Uid, status.Gid, status.Mode & 0o7777}
			}()
			b, err := openAt(t, endpoint.SocketConfig{Path: path, Owner: owner})
			if check(t, err); <-first != want {
				t.Fatalf("with the owner %q it was not %+v at first sight", owner, want)
			}
			if b.end(t, endpoint.EndsUnlessPersistent); filesBeside(t, path) != nil {
				t.Fatalf("%v is left", filesBeside(t, path))
			}
		}
	}
}

func TestOnlyAStaleSocketIsReplaced(t *testing.T) {
	listenAt := func(t *testing.T, path string) *net.UnixListener {
		listener, err := net.ListenUnix("unix", &net.UnixAddr{Name: path})
		check(t, err)
		listener.SetUnlinkOnClose(false)
		t.Cleanup(func() { _ = listener.Close() })
		return listener
	}
	for name, c := range map[string]struct {
		prepare      func(t *testing.T, path string) error
		owner, cause string
	}{
		"stale":           {func(t *testing.T, path string) error { return listenAt(t, path).Close() }, "", ""},
		"a stale draft":   {func(t *testing.T, path string) error { return listenAt(t, path+"~").Close() }, "", ""},
		"in use":          {func(t *testing.T, path string) error { listenAt(t, path); return nil }, "", "another program listens"},
		"a file":          {func(_ *testing.T, path string) error { return os.WriteFile(path, nil, 0o600) }, "", "no socket"},
		"a link":          {func(_ *testing.T, path string) error { return os.Symlink("elsewhere", path) }, "", "no socket"},
		"an unknown user": {func(*testing.T, string) error { return nil }, "no-such-user", `no user "no-such-user"`},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			path := socketPath(t)
			check(t, c.prepare(t, path))
			before := fmt.Sprint(filesBeside(t, path))
			b, err := openAt(t, endpoint.SocketConfig{Path: path, Owner: c.owner})
			if c.cause == "" {
				check(t, err)
				b.servesAnother(t)
			} else if after := fmt.Sprint(filesBeside(t, path)); !strings.Contains(fmt.Sprint(err), c.cause) || after != before {
				t.Errorf("%v; %s has become %s", err, before, after)
			}
		})
	}
	if _, err := openAt(t, endpoint.SocketConfig{Path: socketPath(t) + "/vm.sock"}); !strings.Contains(fmt.Sprint(err), "make the directory") {
		t.Errorf("without a directory: %v", err)
	}
}

func TestAFileThatHasTakenTheSocketsNameIsToldOfAndStays(t *testing.T) {
	b := open(t)
	path := b.config.Path
	check(t, b.CheckPath(), os.Remove(path), os.WriteFile(path, nil, 0o600))
	if b.CheckPath() == nil {
		t.Error("it is not told of")
	}
	if b.end(t, endpoint.Removed); len(filesBeside(t, path)) != 1 {
		t.Error("it was removed")
	}
}

func TestAClientConnectsWheneverAFrontEndListensButFollowsNoLink(t *testing.T) {
	path := socketPath(t)
	listener, err := frontend.Listen(path + "2")
	check(t, err, os.Symlink(path+"2", path))
	defer listener.Close()
	b, err := openAt(t, endpoint.SocketConfig{Path: path, Client: true})
	check(t, err)
	eventually(t, "the link to be refused", func() bool { return strings.Contains(fmt.Sprint(b.FrontEnd().Absence), "no socket") })

	check(t, os.Rename(path+"2", path))
	guest := newGuest(t, frontend.Config{})
	for range 3 {
		conn, err := listener.Accept(patience)
		check(t, err)
		check(t, guest.Reconnect(conn))
		b.admit(t, guest)
		b.exchange(t, guest)
		guest.Disconnect()
		eventually(t, "the rings to stop", func() bool { return b.FrontEnd().State != nic.Running })
	}
	if b.end(t, endpoint.Removed); len(filesBeside(t, path)) != 1 {
		t.Error("the front end's socket was removed")
	}
}
