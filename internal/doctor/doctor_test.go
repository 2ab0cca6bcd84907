package doctor

import (
	"errors"
	"io/fs"
	"os"
	"path/filepath"
	"strings"
	"syscall"
	"testing"

	"golang.org/x/sys/unix"

	"github.com/rdmatap/rdmatap/mlx5"
)

func machineWith(t *testing.T, paths string) machine {
	t.Helper()
	root := t.TempDir()
	for path := range strings.FieldsSeq(paths) {
		if err := os.MkdirAll(filepath.Join(root, path), 0o700); err != nil {
			t.Fatal(err)
		}
	}
	return machine(root)
}

func expect(t *testing.T, what string, findings []Finding, want string) {
	t.Helper()
	if want == "" && !Failed(findings) || want != "" && len(findings) == 1 && Failed(findings) && strings.Contains(findings[0].Text, want) {
		return
	}
	t.Errorf("%s: got %+v, want %q", what, findings, want)
}

func TestReasonsForNoDevice(t *testing.T) {
	const loaded = "sys/module/ib_uverbs sys/module/mlx5_ib sys/class/infiniband/mlx5_0 "
	noNode := &fs.PathError{Path: "/dev/infiniband/uverbs1", Err: fs.ErrNotExist}
	for _, c := range []struct {
		paths string
		err   error
		want  string
	}{
		{"sys/module/mlx5_ib", mlx5.ErrNoDevices, "modprobe ib_uverbs"},
		{"sys/module/ib_uverbs sys/module/mlx5_core", mlx5.ErrNoDevices, "mlx5_ib is not loaded"},
		{"sys/class/infiniband_verbs", mlx5.ErrNoDevices, "lspci"},
		{loaded, mlx5.ErrNoDevices, "--device /dev/infiniband"},
		{"sys/class/infiniband_verbs sys/class/infiniband/mlx5_0", mlx5.ErrNoDevices, "--device /dev/infiniband"},
		{loaded + "dev/infiniband/uverbs0", mlx5.ErrNoDevices, "ibverbs-providers"},
		{loaded, errors.Join(mlx5.ErrNoPort, mlx5.ErrNotReady, noNode), "/dev/infiniband/uverbs1 is missing"},
		{loaded, errors.Join(mlx5.ErrNoDevices, mlx5.ErrNotReady), ""}, // the driver has named the cause
		{loaded, mlx5.ErrNoPort, ""},
		{"", mlx5.ErrNotFound, ""},
	} {
		expect(t, c.paths, machineWith(t, c.paths).missingDevice(c.err), c.want)
	}
}

func TestReasonsForANodeThatDoesNotOpen(t *testing.T) {
	const node = "/dev/infiniband/uverbs0"
	without := machineWith(t, "")
	expect(t, "mode", nodeRefusal(node, syscall.EACCES), "mode 0666")
	expect(t, "cgroup", nodeRefusal(node, syscall.EPERM), "DeviceAllow=")
	expect(t, "missing", nodeRefusal(node, without.open(node)), "uverbs0 is missing")
	expect(t, "stale", nodeRefusal(node, syscall.ENXIO), "no device behind it")
	expect(t, "firmware", nodeRefusal(node, syscall.EIO), "")
	expect(t, "tun", []Finding{without.tun()}, "modprobe tun")
}

func TestRootIsNotToldToRunAsRoot(t *testing.T) {
	for _, root := range []bool{false, true} {
		user := map[bool]int{false: 1000, true: 0}[root]
		for _, text := range []string{accessCure(user), process{root: root}.capability(capNetRaw).Text} {
			if strings.Contains(text, "run as root") == root {
				t.Errorf("user %d is told: %s", user, text)
			}
		}
	}
}

func TestOnlyAUserWithoutACardIsSentToTheDemo(t *testing.T) {
	for err, want := range map[error]bool{
		mlx5.ErrNoPort: true, mlx5.ErrNoDevices: true, mlx5.ErrNotFound: false, errors.Join(mlx5.ErrNoPort, mlx5.ErrNotReady): false,
	} {
		if text := Explain(err, "none0", mlx5.Config{}).Error(); strings.Contains(text, "make demo") != want {
			t.Errorf("%v became: %s", err, text)
		}
	}
}

func TestMemlock(t *testing.T) {
	const lock, tooLow = 1 << unix.CAP_IPC_LOCK, "is 4096 bytes and the queues need 5000 bytes: raise it (shell: ulimit -l 5;"
	expect(t, "enough", []Finding{process{memlockLimit: 5000}.memlock(5000, false)}, "")
	expect(t, "too low", []Finding{process{memlockLimit: 4096}.memlock(5000, false)}, tooLow)
	expect(t, "exempt", []Finding{process{effective: lock, memlockLimit: 4096}.memlock(5000, true)}, "")
	expect(t, "exempt in vain", []Finding{process{effective: lock, memlockLimit: 4096, inUserNamespace: true}.memlock(5000, true)}, tooLow)
}

func TestCapabilitiesInAUserNamespace(t *testing.T) {
	const both = 1<<unix.CAP_NET_RAW | 1<<unix.CAP_NET_ADMIN
	expect(t, "inside", process{effective: both, inUserNamespace: true}.confined(), "user namespace")
	expect(t, "outside", process{effective: both}.confined(), "")
}
