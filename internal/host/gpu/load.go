package gpu

import (
	"strconv"
	"strings"
)

// LoadQuery is the command whose output ParseLoads reads.
var LoadQuery = []string{
	"nvidia-smi", "--query-gpu=index,uuid,utilization.gpu,memory.used,memory.total", "--format=csv,noheader,nounits",
}

// A Load is how busy a GPU is. A figure that the device does not give is zero.
type Load struct {
	Name    string `json:"name"`
	Percent int    `json:"percent"`
	// Memory and Total are in bytes.
	Memory int64 `json:"memory"`
	Total  int64 `json:"total"`
}

// ParseLoads returns the loads of the devices that visible lists, in its order. Visible is the value of
// VisibleVariable; if set is false, all devices are returned.
func ParseLoads(output, visible string, set bool) (loads []Load) {
	var devices []Device
	byUUID := map[string]Load{}
	for line := range strings.Lines(output) {
		fields := strings.Fields(strings.NewReplacer(" ", "", ",", " ").Replace(line))
		if len(fields) != 5 {
			continue
		}
		percent, _ := strconv.Atoi(fields[2])
		used, _ := strconv.ParseInt(fields[3], 10, 64)
		total, _ := strconv.ParseInt(fields[4], 10, 64)
		devices = append(devices, Device{fields[0], fields[1]})
		byUUID[fields[1]] = Load{fields[0], percent, used << 20, total << 20}
	}
	if set {
		devices = restrict(devices, visible)
	}
	for _, device := range devices {
		if load, listed := byUUID[device.UUID]; listed {
			loads = append(loads, load)
		}
	}
	return loads
}
