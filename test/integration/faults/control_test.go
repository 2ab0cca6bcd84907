package faults

import (
	"fmt"
	"maps"
	"math/rand/v2"
	"os"
	"slices"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/rdmatap/rdmatap/sim/simctl"
	"github.com/rdmatap/rdmatap/test/rig"
)

const retrying = "cannot apply a change; trying again"

// withSmallRings is for the series that make queues a hundred times. The commands
// are the same, and there is less memory to clear.
func withSmallRings(m rig.Mode) rig.Mode {
	m.Flags = slices.Concat(m.Flags, []string{"--rx-queue-size", "256", "--tx-queue-size", "256"})
	return m
}

// forEveryCommand runs an operation once to learn its verbs commands, which must
// include those named, and then once with each of them failing. It counts each
// kind by itself, since a query of the port may come in between at any time.
func (s *setup) forEveryCommand(include []string, operation func(arm func(syscall.Errno))) {
	s.t.Helper()
	var before map[string]uint64
	s.Must(s.Control.FailCommand(0, 0))
	operation(func(syscall.Errno) { before = s.Counters().CommandsByName })
	after := s.Counters().CommandsByName

	failed, total := map[string]int{}, 0
	defer func() { s.t.Logf("failed %d commands: %v", total, failed) }()
	for _, name := range slices.Sorted(maps.Keys(after)) {
		for nth := 1; nth <= int(after[name]-before[name]) && !s.t.Failed(); nth++ {
			operation(func(errno syscall.Errno) { s.Must(s.Control.FailNamedCommand(name, nth, errno)) })
			if s.failedCommand() == "" {
				break
			}
			failed[name], total = nth, total+1
		}
	}
	s.Must(s.Control.FailCommand(0, 0))
	for _, name := range include {
		if failed[name] == 0 {
			s.t.Errorf("no %s has failed", name)
		}
	}
}

func (s *setup) failedCommand() string { return s.Counters().FailedCommand }

// A start that fails says why and leaves nothing. One that gets by must work.
func TestEveryCommandFailsAtStart(t *testing.T) {
	inEachModeOfUp(t, func(t *testing.T, m rig.Mode) {
		s := newSetup(t, withSmallRings(m), rig.Options{})
		host := s.PingHost()
		parent := s.parentState()
		errnos := []syscall.Errno{syscall.ENOMEM, syscall.EBUSY, syscall.EIO}
		s.forEveryCommand([]string{"GET_CONTEXT", "REG_MR", "CREATE_WQ", "MODIFY_QP", "CREATE_FLOW"}, func(arm func(syscall.Errno)) {
			errnos = append(errnos[1:], errnos[0])
			arm(errnos[0])
			p := s.Spawn(s.Command(s.upArguments("--addr", rig.TAPIP+"/24")...))
			s.Eventually("the start to end", func() bool { return !p.Running() || strings.Contains(p.Output(), `"msg":"up"`) })
			if strings.Contains(p.Output(), `"msg":"up"`) {
				if s.failedCommand() == "" {
					s.Must(s.Control.FailCommand(0, 0))
				}
				s.hastenARP(s.Host, rig.TAP)
				s.Ping(s.Far, rig.TAPIP)
				if code := p.Stop(); code != 0 {
					t.Errorf("exit code %d at SIGTERM", code)
				}
			} else if code := p.Wait(); code != 1 || s.failedCommand() == "" || !strings.Contains(p.Output(), `"msg":"failed"`) {
				t.Errorf("exit code %d after %q failed, with the output:\n%s", code, s.failedCommand(), p.Output())
			}

			s.awaitObjects(simctl.Objects{})
			if files, _ := os.ReadDir(s.RunDir); len(files) != 0 || s.HasLink(s.Host, rig.TAP) {
				t.Errorf("left behind: the files %v, or the TAP", files)
			}
			if now := s.parentState(); now != parent {
				t.Errorf("the parent has changed from\n%s\nto\n%s", parent, now)
			}
		})
		host.Finish()
	})
}

// parentState has the parent's flags and its list of unicast addresses.
func (s *setup) parentState() string {
	s.t.Helper()
	list := s.Run(s.Host, "bridge", "fdb", "show", "dev", simctl.HostLink)
	unicast := slices.DeleteFunc(strings.Split(list, "\n"), func(line string) bool { return !strings.HasPrefix(line, "02:") })
	return fmt.Sprint(s.LinkAttribute(s.Host, simctl.HostLink, "flags"), unicast)
}

func TestEveryCommandFailsInARuleChange(t *testing.T) {
	inEachMode(t, func(t *testing.T, m rig.Mode) {
		s := underLoad(t, m, simctl.Config{})
		rules, objects := ruleShapes(s.checkedRules()), s.Counters().Objects
		flows := []string{"CREATE_FLOW", "DESTROY_FLOW"}
		from, to := rig.TAPMAC, otherMAC
		s.forEveryCommand(flows, func(arm func(syscall.Errno)) {
			arm(syscall.ENOMEM)
			s.changeMAC(from, to)
			s.awaitTraffic()
			from, to = to, from
		})
		if from != rig.TAPMAC {
			s.changeMAC(from, to)
		}
		s.forEveryCommand(flows, func(arm func(syscall.Errno)) {
			arm(syscall.ENOMEM)
			old := ruleIDs(s.checkedRules())
			s.setTAP("promisc on")
			s.AwaitPromiscuous(true)
			s.setTAP("promisc off")
			s.Eventually("just the old rules", func() bool { return slices.Equal(ruleIDs(s.checkedRules()), old) })
			s.awaitTraffic()
		})

		s.awaitRules(rules)
		s.awaitObjects(objects)
		s.awaitLog(retrying, syscall.ENOMEM.Error())
		if count := rebuilds(s); count != 0 {
			t.Errorf("%d rebuilds for the sake of a rule", count)
		}
		s.finish()
	})
}

// awaitTraffic waits until frames cross every queue, and the streams move.
func (s *setup) awaitTraffic() {
	s.t.Helper()
	s.echo.await()
	s.awaitStreams()
}

func TestEveryCommandFailsInARebuild(t *testing.T) {
	inEachModeOfUp(t, func(t *testing.T, m rig.Mode) {
		// A daemon waits longer and longer if its queues keep failing, so each
		// serves only two rounds. The TAP and the streams stay.
		s := underLoad(t, withSmallRings(m), simctl.Config{}, "--persist")
		rules, objects, features := ruleShapes(s.checkedRules()), s.Counters().Objects, s.daemon.Status().Features
		s.forEveryCommand([]string{"GET_CONTEXT", "QUERY_DEVICE", "CREATE_WQ", "CREATE_FLOW", "DESTROY_FLOW", "DEALLOC_PD"}, func(arm func(syscall.Errno)) {
			if rebuilds(s) >= 2 {
				s.restart()
			}
			descriptors := s.daemon.Descriptors()
			arm(syscall.ENOMEM)
			s.rebuild(simctl.SendCQError) // The receive rings go with their context.
			s.awaitTraffic()
			s.awaitRules(rules)
			s.awaitObjects(objects)
			s.Eventually("the old descriptors to be closed", func() bool { return s.daemon.Descriptors() <= descriptors })
			s.Eventually("the features of before", func() bool { return slices.Equal(s.daemon.Status().Features, features) })
		})
		s.finish()
	})
}

// restart replaces a daemon that has --persist, and leaves the bytes so far out of
// those that the new one must have moved.
func (s *setup) restart() {
	s.t.Helper()
	s.Must(s.Control.FailCommand(0, 0))
	s.stop()
	s.launch("--persist")
	s.awaitStreams()
	s.bytesIn, s.bytesOut = -s.streams[0].Received(), -s.streams[1].Received()
}

// rebuild has a fault strike and waits for new queues. At every moment a rule must take
// all the TAP's unicast, and one must copy multicast.
func (s *setup) rebuild(f simctl.Fault) {
	s.t.Helper()
	const standbyPriority = 5
	takesAll := func(r simctl.Rule) bool { return !r.DontTrap && r.IPVersion == 0 && r.EtherType == 0 }
	isMulticast := func(r simctl.Rule) bool { return r.DstMAC == "01:00:00:00:00:00" }
	old := ruleIDs(s.checkedRules())
	// In serve the rule for multicast is the port's, and may outlast the NIC's queues.
	isTransient := func(r simctl.Rule) bool {
		return r.Priority == standbyPriority || slices.Contains(old, r.ID) && (!s.Served() || !isMulticast(r))
	}
	s.inject(f)
	s.Eventually("new queues", func() bool {
		now := s.checkedRules()
		if !slices.ContainsFunc(now, takesAll) || !slices.ContainsFunc(now, isMulticast) {
			s.t.Fatalf("the rules have become %v", now)
		}
		return !slices.ContainsFunc(now, isTransient)
	})
}

// A ring that cannot be reset is replaced.
func TestEveryCommandFailsInARingReset(t *testing.T) {
	inEachMode(t, func(t *testing.T, m rig.Mode) {
		s := underLoad(t, m, simctl.Config{})
		rules, objects := ruleShapes(s.checkedRules()), s.Counters().Objects
		for f, command := range map[simctl.Fault]string{simctl.SendError: "MODIFY_QP", simctl.ReceiveProtectionError: "MODIFY_WQ"} {
			s.forEveryCommand([]string{command}, func(arm func(syscall.Errno)) {
				before := s.daemon.Stats().Recoveries
				arm(syscall.EBUSY)
				once(f)(s)
				s.Eventually("a cure", func() bool { return s.daemon.Stats().Recoveries != before })
				s.awaitTraffic()
				if rebuilt := rebuilds(s) != before.Rebuilds; rebuilt != (s.failedCommand() != "") {
					t.Errorf("rebuilt: %t, though the command that failed is %q", rebuilt, s.failedCommand())
				}
			})
		}
		s.awaitRules(rules)
		s.awaitObjects(objects)
		s.awaitLog(rebuilding, syscall.EBUSY.Error())
		s.finish()
	})
}

func TestRefusedCopyingRuleEndsTheStart(t *testing.T) {
	inEachModeOfUp(t, func(t *testing.T, m rig.Mode) {
		s := newSetup(t, m, rig.Options{})
		host := s.PingHost()
		s.Must(s.Control.Inject(simctl.RefuseDontTrap))
		result := s.CLI(s.upArguments()...)
		if result.Code != 1 || !strings.Contains(result.Stderr, "rules that copy") || s.HasLink(s.Host, rig.TAP) {
			t.Errorf("want a failure that names the copying rules, and no TAP: %+v", result)
		}
		s.AssertNothingLeft()
		host.Finish()
	})
}

func TestRefusedCopyingRuleNeverTraps(t *testing.T) {
	inEachMode(t, func(t *testing.T, m rig.Mode) {
		s := underLoad(t, m, simctl.Config{})
		old := ruleIDs(s.checkedRules())
		for range 3 {
			before := s.Counters().Faults[simctl.RefuseDontTrap]
			s.Must(s.Control.Inject(simctl.RefuseDontTrap))
			s.setTAP("promisc on")
			s.Eventually("the daemon to try again and again", func() bool {
				if rules := s.checkedRules(); !slices.Equal(ruleIDs(rules), old) {
					t.Fatalf("the rules have changed: %v", rules)
				}
				return s.Counters().Faults[simctl.RefuseDontTrap] >= before+4
			})
			s.awaitTraffic()
			if status := s.daemon.Status(); status.Promiscuous || !strings.Contains(status.LastError, "rules that copy") {
				t.Errorf("the status hides the refusal: %+v", status)
			}

			s.Must(s.Control.Clear(simctl.RefuseDontTrap))
			s.AwaitPromiscuous(true)
			s.setTAP("promisc off")
			s.Eventually("just the old rules", func() bool { return slices.Equal(ruleIDs(s.checkedRules()), old) })
		}
		s.awaitLog(retrying, "rules that copy")
		s.finish()
	})
}

// controlFaults are for the soak, which picks the command that fails.
func controlFaults(random *rand.Rand) []fault {
	const rebuildCommands = 80
	return []fault{{name: "a command fails in a rebuild", counter: rebuilds, atLeast: true, newQueues: true, strike: func(s *setup) time.Time {
		before := rebuilds(s)
		s.Must(s.Control.FailCommand(1+random.IntN(rebuildCommands), syscall.ENOMEM))
		ended := time.Now()
		s.rebuild(simctl.SendCQError)
		s.Must(s.Control.FailCommand(0, 0))
		s.Eventually("the new queues to be shown", func() bool { return rebuilds(s) != before && s.daemon.Status().Carrier })
		s.dealt++
		return ended
	}}}
}
