package firmware

import (
	"github.com/rdmatap/rdmatap/sim/nic"
	"github.com/rdmatap/rdmatap/sim/pci/ifc"
	"github.com/rdmatap/rdmatap/sim/simctl"
)

const (
	// statisticsBytes is the size of traffic_counter.
	statisticsBytes = 16
	// A bulk query starts at a multiple of bulkAlignment, and is as long as one
	// (mlx5_fc_stats_query_counter_range in Linux).
	bulkAlignment = 4
)

func (f *Firmware) allocateFlowCounter(r *request) {
	if !f.card.Features.FlowCounters {
		r.refuse(statusBadOpcode, "this card has no flow counters")
	}
	r.require(!r.in.Has(ifc.AllocFlowCounterFlowCounterBulk), "this card allocates counters one at a time")
	f.flowCounters.add(r)
}

// queryFlowCounters reads one counter, or a range in which some may not exist.
func (f *Firmware) queryFlowCounters(r *request) {
	first, count := r.in.Get(ifc.QueryFlowCounterFlowCounterID), r.in.Get(ifc.QueryFlowCounterNumOfCounters)
	if count == 0 {
		f.flowCounters.find(r, first)
		count = 1
	} else {
		r.require(first%bulkAlignment == 0 && count%bulkAlignment == 0 && count <= 1<<logMaxCounterBulk, "%d counters from %#x on", count, first)
	}
	list := r.out.At(ifc.QueryFlowCounterOutFlowStatistics)
	if !r.holds(list, uint64(count), statisticsBytes, "places in its answer") {
		return
	}
	for i := range count {
		counter := f.flowCounters.get(first + i)
		if counter == nil {
			continue
		}
		list[i*statisticsBytes:].Set64(ifc.TrafficPackets, counter.Packets)
		list[i*statisticsBytes:].Set64(ifc.TrafficOctets, counter.Octets)
		if r.in.Has(ifc.QueryFlowCounterClear) {
			*counter = nic.FlowCounter{}
		}
	}
}

// readCounter returns the counter of an entry that counts. It follows the destinations.
func (f *Firmware) readCounter(r *request, context ifc.Struct) *nic.FlowCounter {
	destinations, count := context.Get(ifc.FlowDestinationListSize), context.Get(ifc.FlowFlowCounterListSize)
	if count == 0 || count > 1<<logMaxEntryCounters {
		r.violate(statusBadParameter, simctl.BadRule, "%d counters", count)
	}
	list := context.At(ifc.FlowDestination)
	if !r.holds(list, uint64(destinations+count), destinationBytes, "destinations and counters") {
		return nil
	}
	return f.flowCounters.use(r, list[destinations*destinationBytes:].Get(ifc.CounterListFlowCounterID))
}
