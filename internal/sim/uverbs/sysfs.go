package uverbs

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"

	"github.com/rdmatap/rdmatap/internal/sim/control"
	"github.com/rdmatap/rdmatap/internal/sim/nic"
)

// sysfs is the tree that libibverbs is pointed to by SYSFS_PATH.
type sysfs struct {
	root string

	mu sync.Mutex
	// These directories are relative to root. They are empty without a device.
	device, node, port string
	config             control.Config
	netdevs            []string
	gidNetdev          string
}

const pciDir = "bus/pci/devices/" + control.PCIAddress

func (s *sysfs) present() bool {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.device != ""
}

func (s *sysfs) write(dir string, files map[string]string) error {
	for name, text := range files {
		path := filepath.Join(s.root, dir, name)
		if err := os.MkdirAll(filepath.Dir(path), 0o755); err != nil {
			return err
		}
		if err := os.WriteFile(path, []byte(text+"\n"), 0o644); err != nil {
			return err
		}
	}
	return nil
}

// replace changes a file so that no reader sees it half written.
func (s *sysfs) replace(name, text string) error {
	if err := s.write("", map[string]string{"next": text}); err != nil {
		return err
	}
	return os.Rename(filepath.Join(s.root, "next"), filepath.Join(s.root, name))
}

func (s *sysfs) create(config control.Config, f nic.Features, number int) error {
	s.mu.Lock()
	defer s.mu.Unlock()
	if config.NoVerbsModule {
		return os.MkdirAll(filepath.Join(s.root, "class"), 0o755)
	}
	if err := s.write("class/infiniband_verbs", map[string]string{"abi_version": "6"}); err != nil || config.NoDevice {
		return err
	}
	name := fmt.Sprintf("mlx5_%d", number)
	s.config, s.netdevs, s.gidNetdev = config, nil, ""
	s.device, s.node = "class/infiniband/"+name, fmt.Sprintf("class/infiniband_verbs/uverbs%d", number)
	s.port = fmt.Sprintf("%s/ports/%d", s.device, config.Port)
	guid := fmt.Sprintf("%x:%x:%x:%x", nodeGUID[0:2], nodeGUID[2:4], nodeGUID[4:6], nodeGUID[6:8])
	err := errors.Join(
		s.write(pciDir, map[string]string{
			"modalias": fmt.Sprintf("pci:v000015B3d%08Xsv000015B3sd00000007bc02sc00i00", f.PartID),
			"vendor":   "0x15b3", "device": fmt.Sprintf("%#x", f.PartID), "subsystem_vendor": "0x15b3", "subsystem_device": "0x0007",
			"class": "0x020000", "numa_node": fmt.Sprint(config.NUMANode), "resource": strings.Repeat("0x0 0x0 0x0\n", 6) + "0x0 0x0 0x0",
			"uevent": fmt.Sprintf("DRIVER=mlx5_core\nPCI_CLASS=20000\nPCI_ID=15B3:%04X\nPCI_SUBSYS_ID=15B3:0007\nPCI_SLOT_NAME=%s", f.PartID, control.PCIAddress),
		}),
		os.MkdirAll(filepath.Join(s.root, "bus/pci/drivers/mlx5_core"), 0o755),
		os.Symlink("../../drivers/mlx5_core", filepath.Join(s.root, pciDir, "driver")),
		os.Symlink("../../../pci", filepath.Join(s.root, pciDir, "subsystem")),
		s.write(s.device, map[string]string{
			"node_type": "1: CA", "node_guid": guid, "sys_image_guid": guid, "board_id": "MLX5SIM", "hca_type": fmt.Sprintf("MT%d", f.PartID),
			"fw_ver": fmt.Sprintf("%d.%d.%04d", f.Firmware[0], f.Firmware[1], f.Firmware[2]),
		}),
		os.Symlink("../../../"+pciDir, filepath.Join(s.root, s.device, "device")),
	)
	if config.Profile == control.VF {
		err = errors.Join(err, os.Symlink("../0000:7e:00.0", filepath.Join(s.root, pciDir, "physfn")),
			os.MkdirAll(filepath.Join(s.root, "bus/pci/devices/0000:7e:00.0"), 0o755))
	}
	layer := "Ethernet"
	if config.InfiniBand {
		layer = "InfiniBand"
	}
	for port := 1; port <= config.Ports; port++ {
		err = errors.Join(err, s.write(fmt.Sprintf("%s/ports/%d", s.device, port), map[string]string{
			"link_layer": layer, "gids/0": "fe80:0000:0000:0000:" + guid, "gid_attrs/types/0": "IB/RoCE v1",
			"gid_attrs/ndevs/0": "", "hw_counters/out_of_buffer": "0",
		}))
	}
	return errors.Join(err,
		s.write(s.node, map[string]string{"ibdev": name, "dev": fmt.Sprintf("231:%d", 192+number), "abi_version": "1"}),
		os.Symlink("../../../"+pciDir, filepath.Join(s.root, s.node, "device")))
}

func (s *sysfs) remove() (err error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.device != "" {
		for _, dir := range []string{s.node, s.device, pciDir} {
			err = errors.Join(err, os.RemoveAll(filepath.Join(s.root, dir)))
		}
	}
	s.device, s.node, s.port = "", "", ""
	return err
}

// setNetdevs follows the names of the port's netdevs.
func (s *sysfs) setNetdevs(names []string, gidNetdev string) (err error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.device == "" {
		return nil
	}
	for i, name := range names {
		if slices.Contains(s.netdevs, name) {
			continue
		}
		files := map[string]string{"dev_port": fmt.Sprint(s.config.Port - 1)}
		switch {
		case s.config.Representor:
			files["phys_port_name"], files["phys_switch_id"] = "pf0vf0", fmt.Sprintf("%x", nodeGUID)
		case s.config.Profile != control.VF:
			files["phys_port_name"] = fmt.Sprintf("p%d", i)
		}
		err = errors.Join(err, s.write(pciDir+"/net/"+name, files))
	}
	for _, name := range s.netdevs {
		if !slices.Contains(names, name) {
			err = errors.Join(err, os.RemoveAll(filepath.Join(s.root, pciDir, "net", name)))
		}
	}
	if gidNetdev != s.gidNetdev {
		err = errors.Join(err, s.replace(s.port+"/gid_attrs/ndevs/0", gidNetdev))
	}
	s.netdevs, s.gidNetdev = names, gidNetdev
	return err
}

func (s *sysfs) setOutOfBuffer(count uint64) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.device != "" {
		_ = s.replace(s.port+"/hw_counters/out_of_buffer", fmt.Sprint(count))
	}
}
