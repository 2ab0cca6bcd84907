package nic

// FlowCounter counts the frames that hit the entries that name it, whatever then
// becomes of them. Several entries may share one. It is struct
// mlx5_ifc_traffic_counter_bits in Linux.
type FlowCounter struct {
	Packets uint64
	// Octets includes each frame's FCS, which is the model's choice.
	Octets uint64
}

func (f *FlowCounter) count(frame []byte) {
	f.Packets++
	f.Octets += uint64(len(frame) + fcsBytes)
}
