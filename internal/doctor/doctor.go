// Package doctor checks what `rdmatap up` needs of a machine, and names the cure
// for whatever is missing.
package doctor

import (
	"errors"
	"fmt"
	"os"
	"slices"
	"strings"
	"syscall"

	"github.com/rdmatap/rdmatap/internal/control"
	"github.com/rdmatap/rdmatap/internal/linux/namespace"
	"github.com/rdmatap/rdmatap/internal/linux/routing"
	"github.com/rdmatap/rdmatap/mlx5"
)

// Verdict is the outcome of a check.
type Verdict uint8

const (
	// OK needs nothing done.
	OK Verdict = iota
	// Warning limits what a NIC can do.
	Warning
	// Failure keeps a NIC from starting, or from carrying traffic.
	Failure
)

func (v Verdict) String() string { return [...]string{"ok", "warning", "FAILED"}[v] }

// MarshalText gives the verdict's name in JSON.
func (v Verdict) MarshalText() ([]byte, error) { return []byte(strings.ToLower(v.String())), nil }

// Finding is one check's result. Unless it is OK, Text ends with the cure.
type Finding struct {
	Verdict Verdict `json:"verdict"`
	Subject string  `json:"subject"`
	Text    string  `json:"text"`
}

// Report is the outcome of all checks.
type Report struct {
	// Ready is set if no check has failed.
	Ready    bool      `json:"ready"`
	Findings []Finding `json:"findings"`
}

// Failed reports whether there is a failure among findings.
func Failed(findings []Finding) bool {
	return slices.ContainsFunc(findings, func(f Finding) bool { return f.Verdict == Failure })
}

// Examine checks the process, and the named port or else all of them. On each
// port it makes the default queues for a moment, and a rule for a random MAC, so no frame is
// drawn away from the host. describe puts an error of the libraries into words.
func Examine(parent string, dir control.Dir, describe func(error) string) Report {
	findings := examine(parent, dir, describe)
	return Report{Ready: !Failed(findings), Findings: findings}
}

func examine(parent string, dir control.Dir, describe func(error) string) []Finding {
	self := thisProcess()
	findings := slices.Concat(self.capabilities(), environment(), []Finding{thisMachine.tun(), policyRouting(), runDirectory(dir)})
	ports, err := findPorts(parent)
	if err != nil {
		return slices.Concat(findings, []Finding{{Failure, "port", describe(err)}}, thisMachine.missingDevice(err), withoutACard(err))
	}
	var ofPorts []Finding
	oneWorks := false
	for _, port := range ports {
		results := self.examinePort(port, describe)
		oneWorks = oneWorks || !Failed(results)
		ofPorts = append(ofPorts, results...)
	}
	// A second port without a cable does not make a machine unfit.
	for i := range ofPorts {
		if oneWorks {
			ofPorts[i].Verdict = min(ofPorts[i].Verdict, Warning)
		}
	}
	return append(findings, ofPorts...)
}

func findPorts(parent string) ([]mlx5.Location, error) {
	if parent != "" {
		port, err := mlx5.Find(parent)
		return []mlx5.Location{port}, err
	}
	ports, err := mlx5.List()
	if err == nil && len(ports) == 0 {
		err = errors.New("no verbs device has a usable Ethernet port in this network namespace; run `rdmatap doctor IFNAME` to learn why an interface is not one")
	}
	return ports, err
}

func policyRouting() Finding {
	const subject = "routing"
	if err := routing.Check(); errors.Is(err, os.ErrDeadlineExceeded) {
		return Finding{Warning, subject, "the kernel has not answered in time, as while it loads the modules of nftables: try again"}
	} else if err != nil {
		reason := strings.ReplaceAll(err.Error(), "\n", "; ")
		return Finding{Warning, subject, "in this namespace, a TAP's traffic may bypass the rings: " + reason + "; a TAP in a namespace of its own, by --netns, needs none of that"}
	}
	return Finding{OK, subject, "routing rules and nftables can keep a TAP's addresses on the rings"}
}

func runDirectory(dir control.Dir) Finding {
	if err := dir.Check(); err != nil {
		return Finding{Failure, "run directory", err.Error()}
	}
	return Finding{OK, "run directory", string(dir)}
}

// Explain adds to an error from opening a port or a TAP the failures that
// [Examine] would report for it, a line each.
func Explain(err error, parent string, config mlx5.Config) error {
	errs := []error{err}
	for _, finding := range append(causes(err, parent, config), withoutACard(err)...) {
		if finding.Verdict != OK {
			errs = append(errs, errors.New(finding.Text))
		}
	}
	return errors.Join(errs...)
}

// withoutACard points a user who has no ConnectX to the simulator.
func withoutACard(err error) []Finding {
	if errors.Is(err, mlx5.ErrNotReady) || !errors.Is(err, mlx5.ErrNoPort) && !errors.Is(err, mlx5.ErrNoDevices) {
		return nil
	}
	return []Finding{{Warning, "card", "without a ConnectX card, `make demo` shows rdmatap on a simulated one"}}
}

func causes(err error, parent string, config mlx5.Config) []Finding {
	self := thisProcess()
	if findings := thisMachine.missingDevice(err); len(findings) > 0 {
		return findings
	}
	if errors.Is(err, namespace.ErrNoEntry) {
		return []Finding{self.capability(capSysAdmin)}
	}
	errno, _ := errors.AsType[syscall.Errno](err)
	if !slices.Contains([]syscall.Errno{syscall.EPERM, syscall.EACCES, syscall.ENOENT, syscall.ENODEV, syscall.ENXIO, syscall.ENOMEM}, errno) {
		return nil
	}
	port, findErr := mlx5.Find(parent)
	if findErr != nil {
		return nil
	}
	if reasons, err := thisMachine.unopenable(port); err != nil {
		return reasons
	}
	switch errno {
	case syscall.ENOMEM:
		features, _ := mlx5.Probe(port, config) // if it fails, nothing is needed and the limit is not to blame
		return []Finding{self.memlock(features.PinnedBytes, true)}
	case syscall.EPERM:
		failures := slices.DeleteFunc(self.capabilities(), func(f Finding) bool { return f.Verdict != Failure })
		return slices.Concat(failures, self.confined(), []Finding{thisMachine.tun()})
	}
	return []Finding{thisMachine.tun()}
}

func failure(subject, format string, args ...any) Finding {
	return Finding{Failure, subject, fmt.Sprintf(format, args...)}
}
