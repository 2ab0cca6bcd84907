package testpmd

import "testing"

func TestParsePolls(t *testing.T) {
	const statistics = `
  ---------------------- Forward statistics for port 0  ----------------------
  RX-packets: 360            RX-dropped: 0             RX-total: 360
  RX-bursts : 95673 [99% of 0 pkts + 0% of 64 pkts + 1% of other]
  TX-bursts : 7 [100% of 2 pkts]
  ---------------------- Forward statistics for port 1  ----------------------
  RX-bursts : 95672 [100% of 0 pkts]
`
	if polls, err := parsePolls(statistics); polls != 95673+95672 || err != nil {
		t.Errorf("got %d, %v", polls, err)
	}
	if _, err := parsePolls("RX-packets: 360"); err == nil {
		t.Error("statistics without bursts were accepted")
	}
}
