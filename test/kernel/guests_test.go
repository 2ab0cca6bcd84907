//go:build kernel

package kernel

import "testing"

func TestSystemd(t *testing.T) {
	inGuest(t, []string{"--systemd"}, unitFiles, packagedUnit, vhostUserUnits, besideNetworkd, thirtyNICs)
}

func TestHardwareBond(t *testing.T) {
	inGuest(t, []string{"--ports", "2"}, choiceBetweenTwoPorts, lacpBond, activeBackupBond, bondFormsAndBreaks, hiddenSecondDevice)
}

func TestConnectX5(t *testing.T) {
	inGuest(t, nil,
		mlx5eCarriesTCP, mlx5eTestsTheCard, addressTables, pausedByThePeer,
		plainCommands, hostOnTheVLAN, bothModes, macChange, captureBesideHost, siblings, selftest, killedDaemon,
		vlanDevices, mlx5eSegmentsUDP, mlx5eSegmentsTunnels, ourUDPAndTunnels, accessPort, trunkTenant, twoTags, largeRings, keptFCS,
		enteredNetworkOnly, noVerbsDevice, parentInAnotherNamespace)
}

func TestRecovery(t *testing.T) {
	// On some kernels, a fatal event leaves a thread that never ends. So it comes last.
	inGuest(t, []string{"--cpus", "2"},
		keysAndVectors, downTAP, outOfCounters, pulledCable, queueErrors, renamedDevice, reloads, longerUnicastList,
		unboundDriver, removedFromPCI, firmwareReset, fatalReceiveQueue)
}

func TestConnectX4WithoutRoCE(t *testing.T) {
	inGuest(t, []string{"--profile", "old", "--card", `{"NoRoCE": true, "NoDevX": true}`, "--append", "ib_core.netns_mode=0"},
		noGIDs, noMaxMACs, bothModes, selftest, exclusiveNamespace)
}

// The last --kernel holds, so this runs on the oldest one whichever is chosen.
func TestOldestKernel(t *testing.T) {
	inGuest(t, []string{"--kernel", "5.10"}, isLinux510, plainCommands, hostOnTheVLAN)
}

func TestVF(t *testing.T) {
	inGuest(t, []string{"--profile", "vf"}, virtualFunction)
}

// The kernel crashes if it is asked for a counter that the firmware refuses.
func TestNoFlowCounters(t *testing.T) {
	inGuest(t, []string{"--card", `{"NoFlowCounters": true}`}, uncountedNIC)
}

func TestTwoCards(t *testing.T) {
	inGuest(t, []string{"--cards", "2"}, softwareBond, bondGrowsLater)
}
