// Package gpu finds this machine's NVIDIA GPUs and shares them out among jobs.
package gpu

import (
	"context"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/corral-ml/corral/internal/host/claim"
)

// VisibleVariable is the variable that limits the GPUs that a process sees.
const VisibleVariable = "CUDA_VISIBLE_DEVICES"

// queryTimeout is long enough for a driver that is starting, and ends the wait for one that hangs.
const queryTimeout = 30 * time.Second

// A Device is one GPU.
type Device struct {
	// Name identifies the GPU in VisibleVariable, with devices in PCI order.
	Name string `json:"name"`
	UUID string `json:"uuid"`
}

// Visible returns the GPUs that the caller may use.
func Visible(ctx context.Context) ([]Device, error) {
	ctx, cancel := context.WithTimeout(ctx, queryTimeout)
	defer cancel()
	query := exec.CommandContext(ctx, "nvidia-smi", "--query-gpu=index,uuid", "--format=csv,noheader")
	query.WaitDelay = time.Second
	output, err := query.Output()
	var exit *exec.ExitError
	switch {
	case errors.Is(err, exec.ErrNotFound):
		return nil, errors.New("nvidia-smi is not on PATH")
	case errors.As(err, &exit):
		firstLine, _, _ := strings.Cut(strings.TrimSpace(string(output)+string(exit.Stderr)), "\n")
		return nil, fmt.Errorf("nvidia-smi failed (%w): %s", err, firstLine)
	case err != nil:
		return nil, fmt.Errorf("run nvidia-smi: %w", err)
	}
	all := parse(string(output))
	if list, set := os.LookupEnv(VisibleVariable); set {
		return restrict(all, list), nil
	}
	return all, nil
}

// parse reads "index, uuid" lines, among which nvidia-smi may print warnings.
func parse(output string) []Device {
	var devices []Device
	for line := range strings.Lines(output) {
		index, uuid, found := strings.Cut(line, ",")
		index = strings.TrimSpace(index)
		if _, err := strconv.Atoi(index); found && err == nil {
			devices = append(devices, Device{Name: index, UUID: strings.TrimSpace(uuid)})
		}
	}
	return devices
}

// restrict reads list as CUDA does: indices or UUID prefixes, up to the first
// entry that names no device.
func restrict(all []Device, list string) []Device {
	var visible []Device
	for entry := range strings.SplitSeq(list, ",") {
		entry = strings.TrimSpace(entry)
		device := Device{Name: entry, UUID: entry}
		if !strings.HasPrefix(entry, "MIG-") { // the query does not list MIG slices
			i := slices.IndexFunc(all, func(d Device) bool {
				return d.Name == entry || strings.HasPrefix(entry, "GPU-") && strings.HasPrefix(d.UUID, entry)
			})
			if i < 0 {
				break
			}
			device.UUID = all[i].UUID
		}
		if !slices.ContainsFunc(visible, func(d Device) bool { return d.UUID == device.UUID }) {
			visible = append(visible, device)
		}
	}
	return visible
}

// A Claim is a device that no other job gets while File is open in any process.
type Claim struct {
	Device
	File *os.File
}

// Take claims count of the devices, or none if fewer are free.
func Take(devices []Device, count int) ([]Claim, error) {
	var claims []Claim
	var err error
	for _, device := range devices {
		if len(claims) == count {
			break
		}
		file, takeErr := claim.Take("gpu/" + device.UUID)
		if takeErr == nil {
			claims = append(claims, Claim{device, file})
		} else if !errors.Is(takeErr, claim.ErrTaken) {
			err = takeErr
		}
	}
	if len(claims) == count {
		return claims, nil
	}
	for _, taken := range claims {
		_ = taken.File.Close()
	}
	return nil, err
}
