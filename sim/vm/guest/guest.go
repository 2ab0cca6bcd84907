// Package guest is the agent of `mlx5sim vm`. It runs inside the guest, makes
// that a lab as `mlx5sim run` would, and runs the command.
package guest

import (
	"encoding/gob"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strconv"
	"strings"
	"time"

	"golang.org/x/sys/unix"

	"github.com/rdmatap/rdmatap/sim/lab"
	"github.com/rdmatap/rdmatap/sim/simctl"
	"github.com/rdmatap/rdmatap/sim/vm/session"
)

// Command is the hidden subcommand of mlx5sim that calls Run.
const Command = "guest"

// KernelArgument is on the command line of a guest's kernel, and of no other.
const KernelArgument = "mlx5sim.guest=1"

// setupLimit bounds each wait of the set-up.
const setupLimit = 3 * time.Minute

// Dir is the control directory of the port with that index. The first is the lab's.
func Dir(port int) simctl.Dir { return simctl.Dir("/run/mlx5sim/card" + strconv.Itoa(port)) }

// Inside reports whether this process runs in a guest.
func Inside() bool {
	arguments, _ := os.ReadFile("/proc/cmdline")
	return strings.Contains(string(arguments), KernelArgument)
}

// Run does the host's job. It returns only if it cannot report to the host,
// which ends the guest once it has the result.
func Run() error {
	if !Inside() {
		return errors.New("this is not a guest: use `mlx5sim vm`")
	}
	port, err := openPort(session.MainPort)
	if err != nil {
		return err
	}
	orders, reports := gob.NewDecoder(port), session.NewSender[session.Report](port)
	first, err := session.Receive[session.Order](orders)
	if err != nil {
		return fmt.Errorf("read the job: %w", err)
	}
	result := session.Report{Ended: true}
	go func() {
		err := setUp(*first.Job)
		if err == nil {
			result.Status, err = runCommand(*first.Job, orders, reports)
		}
		if err != nil {
			result.Failure = err.Error()
		}
		unix.Sync()
		_ = reports.Send(result) // the heartbeat reports a broken port
	}()
	for {
		if err := reports.Send(session.Report{}); err != nil {
			return fmt.Errorf("report to the host: %w", err)
		}
		time.Sleep(session.Heartbeat)
	}
}

// setUp leaves this process with the environment and directory of the command.
func setUp(job session.Job) error {
	os.Clearenv()
	setEnv(job.Env)
	l, err := lab.Adopt(Dir(0))
	if err != nil {
		return err
	}
	setEnv(l.Env())
	for card := range job.Cables {
		if err := forwardControl(card); err != nil {
			return err
		}
	}
	if err := setUpLinks(job, l.Far); err != nil {
		return err
	}
	return os.Chdir(job.Dir)
}

func setEnv(variables []string) {
	for _, variable := range variables {
		name, value, _ := strings.Cut(variable, "=")
		_ = os.Setenv(name, value) // it refuses only what no program could read
	}
}

func openPort(name string) (port *os.File, err error) {
	err = await("the serial port "+name, func() bool {
		files, _ := filepath.Glob("/sys/class/virtio-ports/*/name")
		for _, file := range files {
			if text, _ := os.ReadFile(file); strings.TrimSpace(string(text)) == name {
				port, _ = os.OpenFile("/dev/"+filepath.Base(filepath.Dir(file)), os.O_RDWR, 0)
			}
		}
		return port != nil
	})
	return port, err
}

func await(what string, done func() bool) error {
	for deadline := time.Now().Add(setupLimit); !done(); time.Sleep(20 * time.Millisecond) {
		if time.Now().After(deadline) {
			return fmt.Errorf("waited %v for %s", setupLimit, what)
		}
	}
	return nil
}

func run(name string, args ...string) error {
	cmd := exec.Command(name, args...)
	// A daemon would keep a pipe open, so the console gets the output.
	cmd.Stdout, cmd.Stderr = os.Stdout, os.Stderr
	if err := cmd.Run(); err != nil {
		return fmt.Errorf("%s: %w", strings.Join(cmd.Args, " "), err)
	}
	return nil
}
