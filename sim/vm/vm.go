// Package vm runs a command in a QEMU guest whose own mlx5 drivers have the
// emulated PCI card. The guest is a lab, with the far end of the cable inside
// it, and runs on the host's files. It needs neither KVM nor root.
package vm

import (
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"runtime"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/rdmatap/rdmatap/sim/pci"
	"github.com/rdmatap/rdmatap/sim/simctl"
	"github.com/rdmatap/rdmatap/sim/vm/session"
	"github.com/rdmatap/rdmatap/sim/vm/tools"
)

// Options describe a guest.
type Options struct {
	Card simctl.Config
	// Cards is how many there are, and Ports how many ports each has. The second
	// port is mlx1, with wire1 at its far end. Only those of one card can form a hardware bond.
	Cards, Ports int
	// MTU and Quiet are as in a lab.
	MTU   int
	Quiet bool
	// Kernel is one of tools.KernelNames, or the path of an image.
	Kernel string
	// KernelArguments are added to its command line.
	KernelArguments string
	// QEMUArguments are added to the emulator's, as for a disk.
	QEMUArguments []string
	CPUs          int
	// Systemd makes systemd the first process, with no services but udev and the journal.
	Systemd bool
	// Console, if set, gets the whole console.
	Console io.Writer
	// Timeout, if set, bounds the command.
	Timeout time.Duration
}

// Validate reports options with which no guest can start.
func (o Options) Validate() error {
	const maxCPUs = 64
	switch {
	case o.Cards < 0 || o.Cards > MaxPorts:
		return fmt.Errorf("%d cards: use 0 to %d", o.Cards, MaxPorts)
	case o.Cards > 1 && o.Ports > 1:
		return fmt.Errorf("a guest has at most %d ports: use a second card or a second port, not both", MaxPorts)
	case o.CPUs < 1 || o.CPUs > maxCPUs:
		return fmt.Errorf("%d CPUs: use 1 to %d", o.CPUs, maxCPUs)
	case o.Timeout < 0:
		return fmt.Errorf("the timeout %v is negative: use 0 for no limit", o.Timeout)
	}
	if err := errors.Join(pci.Check(o.Card), pci.CheckPorts(o.Card, o.Ports)); err != nil {
		return err
	}
	return tools.CheckKernel(o.Kernel)
}

// Result is how the command ended, and what the cards saw meanwhile.
type Result struct {
	Status     int
	Violations []simctl.Violation
}

// Run boots a guest and runs the command there, on this process's standard
// files. An oops or a warning of the guest's kernel is an error.
func Run(options Options, command []string) (Result, error) {
	if runtime.GOARCH != "amd64" {
		return Result{}, errors.New("the guest is an x86-64 machine and runs the host's programs, so it needs an x86-64 host: use `mlx5sim run`")
	}
	agent, err := realPath(os.Executable())
	if err != nil {
		return Result{}, fmt.Errorf("find this program: %w", err)
	}
	found, err := findParts(agent, options.Kernel)
	if err != nil {
		return Result{}, err
	}
	dir, err := os.MkdirTemp("", "mlx5vm")
	if err != nil {
		return Result{}, fmt.Errorf("make the guest's directory: %w", err)
	}
	defer os.RemoveAll(dir)
	job := session.Job{Command: command, Env: os.Environ(), MTU: options.MTU, Quiet: options.Quiet, Cables: cables[:options.Cards*options.Ports]}
	job.Dir, err = realPath(os.Getwd())
	if err != nil {
		return Result{}, fmt.Errorf("find the working directory: %w", err)
	}
	m := newMachine(found.qemu, options.CPUs)
	defer m.close()
	m.add(options.QEMUArguments...)
	if err := prepareBoot(m, found, options, job.Dir, dir); err != nil {
		return Result{}, err
	}
	cards, err := plugCards(m, options, dir)
	if err != nil {
		return Result{}, err
	}
	status, err := runJob(m, job, options)
	violations, cardErr := cards.unplug()
	return Result{status, violations}, errors.Join(cardErr, err)
}

// parts are what a guest is made of.
type parts struct {
	agent, busybox string
	qemu           tools.QEMU
	kernel         tools.Kernel
	additions      tools.Additions
}

// Fetch gets all that the program at that path needs for a guest, which can then run without a network.
func Fetch(mlx5sim, kernel string) error {
	_, err := findParts(mlx5sim, kernel)
	return err
}

func findParts(agent, kernel string) (p parts, err error) {
	p.agent = agent
	store := tools.Store{Progress: os.Stderr}
	store.Dir, err = tools.DefaultDir(p.agent)
	if err != nil {
		return p, err
	}
	var (
		ctx      = context.Background()
		fetching sync.WaitGroup
		errs     [3]error
	)
	fetching.Go(func() { p.qemu, errs[0] = store.QEMU(ctx) })
	fetching.Go(func() { p.busybox, errs[1] = store.Busybox(ctx) })
	p.additions, errs[2] = store.Additions(ctx)
	if errs[2] == nil {
		p.kernel, errs[2] = store.Kernel(ctx, kernel, p.additions)
	}
	fetching.Wait()
	return p, errors.Join(errs[:]...)
}

func realPath(path string, err error) (string, error) {
	if err != nil {
		return "", err
	}
	return filepath.EvalSymlinks(path)
}

func prepareBoot(m *machine, found parts, options Options, workDir, dir string) error {
	variables := map[string]string{"agent": found.agent, "release": found.kernel.Release, "modules": found.kernel.Modules}
	for _, path := range []string{found.agent, workDir} {
		if isGuestsOwn(path) {
			return fmt.Errorf("the guest cannot see %s, since it has its own /dev, /proc, /run and /sys: use another directory", path)
		}
	}
	if found.additions != "" {
		var err error
		variables["additions"], err = filepath.EvalSymlinks(string(found.additions))
		if err != nil {
			return err
		}
	}
	if options.Systemd {
		variables["systemd"] = tools.Systemd
	}
	m.share("host", "/", false)
	// Shared, these would hide what the guest has laid over them, and let it change the system.
	if !slices.Contains([]string{"", "etc", "usr"}, topDirectory(workDir)) {
		variables["workdir"] = workDir
		m.share("work", workDir, true)
	}
	archive, err := found.initramfs(initScript, variables, bootModules)
	path := filepath.Join(dir, "initramfs")
	if err == nil {
		err = os.WriteFile(path, archive, 0o600)
	}
	if err != nil {
		return fmt.Errorf("make the initramfs: %w", err)
	}
	// A serial console is slow, so by default it gets only warnings and worse.
	level := "loglevel=5"
	if options.Console != nil {
		level = "loglevel=7"
	}
	m.boot(found.kernel.Image, path, level, options.KernelArguments)
	return nil
}

func topDirectory(path string) string { return strings.Split(path, "/")[1] }

func isGuestsOwn(path string) bool {
	return slices.Contains([]string{"dev", "proc", "run", "sys"}, topDirectory(path))
}

func runJob(m *machine, job session.Job, options Options) (int, error) {
	serial, err := m.console()
	if err != nil {
		return 0, err
	}
	var f foreground
	f.main, err = m.port(session.MainPort)
	if err != nil {
		return 0, err
	}
	f.input, err = m.port(session.InputPort)
	if err != nil {
		return 0, err
	}
	// QEMU's death signal comes when the thread that started it ends.
	runtime.LockOSThread()
	defer runtime.UnlockOSThread()
	if err := m.start(); err != nil {
		return 0, err
	}
	var (
		screen  console
		reading sync.WaitGroup
	)
	log := options.Console
	if log == nil {
		log = io.Discard
	}
	reading.Go(func() { screen.read(serial, log) })
	status, err := f.run(job, options.Timeout)
	if printed := m.stop(); errors.Is(err, errGuestEnded) && printed != "" {
		err = fmt.Errorf("%w (%s)", err, printed)
	}
	reading.Wait()
	return status, screen.judge(err)
}
