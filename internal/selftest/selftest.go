// Package selftest checks the driver's assumptions on a card, by sending frames
// that the port loops back to it.
//
// The frames are from and for the interface's own MAC, the only unicast address
// known to loop back (en_selftest.c in Linux's mlx5 driver). The rules that take
// them also name a random IP address, so the host and running NICs lose no
// frame. Only the checks of the host and the peer use a second MAC. All that a run makes ends with its process.
package selftest

import (
	"errors"
	"fmt"
	"net/netip"
	"slices"
	"time"

	"github.com/rdmatap/rdmatap/internal/linux/rtnl"
	"github.com/rdmatap/rdmatap/mlx5"
)

// Outcome is how a check ended.
type Outcome int

// The outcomes.
const (
	Passed Outcome = iota
	Failed
	NotTestable
)

func (o Outcome) String() string { return [...]string{"passed", "FAILED", "not testable"}[o] }

// MarshalText gives the outcome's name in JSON.
func (o Outcome) MarshalText() ([]byte, error) {
	return []byte([...]string{"passed", "failed", "not_testable"}[o]), nil
}

// Result is the outcome of one check.
type Result struct {
	Check   string  `json:"check"`
	Outcome Outcome `json:"outcome"`
	// Detail is what was seen, or why nothing could be.
	Detail string `json:"detail"`
	// Workaround is the flag of `rdmatap up` that avoids a failure, if any does.
	Workaround string `json:"workaround"`
}

// Report is the outcome of a run.
type Report struct {
	Parent   string `json:"parent"`
	Device   string `json:"device"`
	Port     int    `json:"port"`
	Firmware string `json:"firmware"`
	MTU      int    `json:"mtu"`
	// Conclusive is set if any frame was seen to cross the rings. Without that, a
	// run with no failure shows nothing.
	Conclusive bool `json:"conclusive"`
	// Passed is set if the run was conclusive and no check failed.
	Passed bool     `json:"passed"`
	Checks []Result `json:"checks"`
}

// Test is one run on one port.
type Test struct {
	Location mlx5.Location
	Firmware string

	mac mlx5.MAC
	// listed is the interface's unicast list: NICs, macvlans and the like.
	listed    []mlx5.MAC
	peer      netip.Addr
	endpoints map[family]endpoints
	patience  time.Duration
	results   []Result

	// working has a setting for each mode that has passed, dv last. Later checks
	// start from these, so that one fault fails one line.
	working []mlx5.Config
}

// New prepares a run on the port behind name. If peer is valid, the run also
// asks that IPv4 neighbour whether the wire accepts a new MAC.
func New(name string, peer netip.Addr) (*Test, error) {
	location, err := mlx5.Find(name)
	if err != nil {
		return nil, err
	}
	features, err := mlx5.Probe(location, mlx5.Config{})
	if err != nil {
		return nil, err
	}
	t := &Test{Location: location, Firmware: features.Firmware, peer: peer, patience: firstPatience}
	own, err := hostAddresses()
	if err != nil {
		return nil, err
	}
	if slices.Contains(own, peer) {
		return nil, fmt.Errorf("the peer %s is this host: name a machine across the wire, such as the gateway", peer)
	}
	t.endpoints = privateEndpoints(own)

	conn, err := rtnl.Dial()
	if err != nil {
		return nil, err
	}
	defer conn.Close()
	link, err := conn.Summary(rtnl.Query{Index: location.Index})
	if err == nil {
		t.mac = link.MAC
		t.listed, _, err = conn.AddressLists(location.Index)
	}
	if err != nil {
		return nil, fmt.Errorf("read the addresses of %q: %w", location.Interface, err)
	}
	return t, nil
}

// The checks that later ones depend on.
const (
	checkVerbs     = "ibv mode"
	checkDirect    = "dv mode"
	checkChecksums = "send checksums"
	checkVerdicts  = "receive verdicts"
	checkStriding  = "striding receive"
	checkRSS       = "RSS spread"
	checkPeer      = "peer"
)

// check is one line of the report. run says what it saw.
type check struct {
	name, workaround string
	run              func() (string, error)
}

func (t *Test) checks() []check {
	checks := []check{
		{"legacy receive", "--no-multi-seg", t.inEachMode(t.scatterLists)},
		{checkStriding, "--no-striding", t.striding},
		{checkChecksums, "--no-offload", t.inEachMode(t.sendChecksums)},
		{checkVerdicts, "--no-offload", t.verdicts},
		{"LSO", "--no-offload", t.segmentation},
		{"UDP LSO", "--no-udp-lso", t.udpSegmentation},
		{"tunnel LSO", "--no-tunnel-lso", t.tunnelSegmentation},
		{"legacy compression", "--no-cqe-compression", func() (string, error) { return t.compression(false) }},
		{"striding compression", "--no-cqe-compression", func() (string, error) { return t.compression(true) }},
		{checkRSS, "--queues 1", t.inEachMode(t.spread)},
		{"RSS hash", "--queues 1", t.hashes},
		{"kept FCS", "", t.inEachMode(t.keptFCS)},
		{"interrupts", "--busy-poll", t.inEachMode(t.interrupts)},
		{"standby rule", "", t.inEachMode(t.standbyRule)},
		{"send recovery", "", t.inEachMode(t.sendRecovery)},
		{"receive recovery", "", t.inEachMode(t.receiveRecovery)},
		{"copying rules", "", t.copyingRules},
	}
	if t.peer.IsValid() {
		checks = append(checks, check{checkPeer, "", t.askPeer})
	}
	return checks
}

// Run makes the checks, and shows each to progress as it ends.
func (t *Test) Run(progress func(Result)) Report {
	record := func(r Result) {
		t.results = append(t.results, r)
		progress(r)
	}
	for _, r := range t.modes() {
		record(r)
	}
	for _, c := range t.checks() {
		detail, err := c.run()
		record(c.judge(detail, err))
	}
	for _, r := range t.host() {
		record(r)
	}
	conclusive := len(t.working) > 0 || t.passed(checkPeer)
	failed := slices.ContainsFunc(t.results, func(r Result) bool { return r.Outcome == Failed })
	where := t.Location
	return Report{
		Parent: where.Interface, Device: where.Device, Port: int(where.Port), Firmware: t.Firmware, MTU: where.MTU,
		Conclusive: conclusive, Passed: conclusive && !failed, Checks: t.results,
	}
}

func (c check) judge(detail string, err error) Result {
	switch {
	case err == nil:
		return Result{Check: c.name, Outcome: Passed, Detail: detail}
	case isUntestable(err):
		return Result{Check: c.name, Outcome: NotTestable, Detail: err.Error()}
	}
	if known, ok := errors.AsType[avoidable](err); ok {
		c.workaround = known.flag
	}
	return Result{Check: c.name, Outcome: Failed, Detail: err.Error(), Workaround: c.workaround}
}

func (t *Test) ended(name string, outcome Outcome) bool {
	return slices.ContainsFunc(t.results, func(r Result) bool { return r.Check == name && r.Outcome == outcome })
}

func (t *Test) passed(name string) bool { return t.ended(name, Passed) }

// need is nil if an earlier check has passed.
func (t *Test) need(name string) error {
	if t.passed(name) {
		return nil
	}
	return untestable("needs " + name)
}

// untestable is the reason why a check cannot be made here.
type untestable string

func (u untestable) Error() string { return string(u) }

func isUntestable(err error) bool {
	_, ok := errors.AsType[untestable](err)
	return ok
}

// avoidable is a failure with a workaround of its own.
type avoidable struct {
	error
	flag string
}

func (a avoidable) Unwrap() error { return a.error }

// A card answers in microseconds, so the first wait is long only for a busy
// machine's sake. A check ends at its first wait in vain, and each of those
// shortens the next: all checks together cannot wait for more than 7 s.
const (
	firstPatience = 1500 * time.Millisecond
	leastPatience = 200 * time.Millisecond
)

// await polls until done, and returns false if the test's patience ends first.
func (t *Test) await(done func() (bool, error)) (bool, error) {
	ok, err := poll(t.patience, done)
	if !ok && err == nil {
		t.patience = max(t.patience*2/3, leastPatience)
	}
	return ok, err
}

func poll(limit time.Duration, done func() (bool, error)) (bool, error) {
	for start := time.Now(); ; time.Sleep(min(time.Since(start)/8, 5*time.Millisecond)) {
		// Read first, so that a pause of this process is followed by another look.
		late := time.Since(start) > limit
		if ok, err := done(); ok || err != nil || late {
			return ok, err
		}
	}
}
