package doctor

import (
	"fmt"
	"os"
	"slices"
	"strings"

	"golang.org/x/sys/unix"

	"github.com/rdmatap/rdmatap/mlx5"
)

// process is what the kernel lets this process do.
type process struct {
	effective    uint32 // all the capabilities that matter are below 32
	memlockLimit uint64
	// inUserNamespace means that the verbs driver disregards the capabilities.
	inUserNamespace bool
	root            bool
}

func thisProcess() process {
	var sets [2]unix.CapUserData
	var limit unix.Rlimit
	// Neither call can fail with these arguments.
	_ = unix.Capget(&unix.CapUserHeader{Version: unix.LINUX_CAPABILITY_VERSION_3}, &sets[0])
	_ = unix.Getrlimit(unix.RLIMIT_MEMLOCK, &limit)
	users, err := os.ReadFile("/proc/self/uid_map")
	return process{
		effective: sets[0].Effective, memlockLimit: limit.Cur, root: os.Geteuid() == 0,
		inUserNamespace: err == nil && !slices.Equal(strings.Fields(string(users)), []string{"0", "0", "4294967295"}),
	}
}

// MemlockLimit returns how much memory this process may pin, and whether it is
// held to a limit at all.
func MemlockLimit() (bytes uint64, applies bool) {
	p := thisProcess()
	return p.memlockLimit, p.memlockLimit != unix.RLIM_INFINITY && !p.has(unix.CAP_IPC_LOCK)
}

type capability struct {
	bit       uint
	name      string
	without   Verdict
	neededFor string
}

var (
	capNetAdmin     = capability{unix.CAP_NET_ADMIN, "NET_ADMIN", Failure, "making and configuring the TAP"}
	capNetRaw       = capability{unix.CAP_NET_RAW, "NET_RAW", Failure, "raw queues and steering rules"}
	capNetBroadcast = capability{unix.CAP_NET_BROADCAST, "NET_BROADCAST", Warning, "hearing at once of changes to a TAP in another network namespace"}
	capSysAdmin     = capability{unix.CAP_SYS_ADMIN, "SYS_ADMIN", Warning, "configuring a TAP in another network namespace"}
)

func (p process) has(bit uint) bool { return p.effective&(1<<bit) != 0 }

func (p process) capabilities() []Finding {
	return []Finding{p.capability(capNetAdmin), p.capability(capNetRaw), p.capability(capNetBroadcast), p.capability(capSysAdmin)}
}

func (p process) capability(c capability) Finding {
	if p.has(c.bit) {
		return Finding{OK, "CAP_" + c.name, "for " + c.neededFor}
	}
	cure := "run as root, or grant it"
	if p.root {
		cure = "it was taken away from root, so grant it"
	}
	return Finding{c.without, "CAP_" + c.name, fmt.Sprintf(
		"CAP_%[1]s is missing, and is needed for %[2]s: %[3]s (systemd: AmbientCapabilities= and CapabilityBoundingSet=; Docker: --cap-add %[1]s)",
		c.name, c.neededFor, cure)}
}

// confined explains an EPERM that came although the process has the capabilities.
func (p process) confined() []Finding {
	if !p.inUserNamespace || !p.has(capNetRaw.bit) || !p.has(capNetAdmin.bit) {
		return nil
	}
	return []Finding{failure("CAP_NET_RAW", "this is a user namespace, and the verbs driver may want CAP_NET_RAW outside it: run rdmatap on the host, and hand the TAP over with --netns")}
}

// memlock judges the limit. refused says that the kernel would not pin the
// memory, which CAP_IPC_LOCK does not prevent in a user namespace.
func (p process) memlock(needed int, refused bool) Finding {
	switch exempt := p.has(unix.CAP_IPC_LOCK); {
	case p.memlockLimit >= uint64(needed):
		return Finding{OK, "memlock", fmt.Sprintf("the queues pin %d bytes, which is within the memlock limit", needed)}
	case exempt && (!refused || !p.inUserNamespace):
		return Finding{OK, "memlock", fmt.Sprintf("the queues pin %d bytes, and CAP_IPC_LOCK lifts the memlock limit", needed)}
	}
	return failure("memlock", "the memlock limit is %d bytes and the queues need %d bytes: raise it (shell: ulimit -l %d; logins: /etc/security/limits.conf; "+
		"systemd: LimitMEMLOCK=; Docker: --ulimit memlock=-1), grant CAP_IPC_LOCK, or use fewer --queues or a smaller --rx-queue-size",
		p.memlockLimit, needed, (needed+1023)/1024)
}

// tuning lists the variables of libmlx5 (providers/mlx5/mlx5.c and verbs.c in
// rdma-core) that bear on the rings, and that the driver copes with.
var tuning = []string{"MLX5_CQE_SIZE", "MLX5_SCATTER_TO_CQE", "MLX5_SHUT_UP_BF", "MLX5_POST_SEND_PREFER_BF", "MLX5_TOTAL_UUARS", "MLX5_NUM_LOW_LAT_UUARS"}

func environment() (findings []Finding) {
	const subject = "environment"
	if err := mlx5.CheckEnvironment(); err != nil {
		for line := range strings.SplitSeq(err.Error(), "\n") {
			findings = append(findings, Finding{Failure, subject, line})
		}
	}
	for _, name := range tuning {
		if _, set := os.LookupEnv(name); set {
			findings = append(findings, Finding{Warning, subject, name + " is set, which changes how libmlx5 lays out or drives its rings; unset it unless that is meant"})
		}
	}
	if len(findings) == 0 {
		findings = append(findings, Finding{OK, subject, "no MLX5_* variable changes the rings"})
	}
	return findings
}
