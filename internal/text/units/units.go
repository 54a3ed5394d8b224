// Package units reads and writes sizes and durations as people type them.
package units

import (
	"fmt"
	"math"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"time"
)

// MB is the byte count of TorchX's and Slurm's "MB", a mebibyte.
const MB = 1 << 20

// maxMB is a pebibyte: above any machine, and far from overflow.
const maxMB = 1 << 30

var megabytesPer = map[string]float64{"k": 1.0 / 1024, "": 1, "m": 1, "g": 1 << 10, "t": 1 << 20}

// ParseMB reads a size such as "512", "1.5G" or "200GiB" in megabytes,
// rounding up. A bare number is megabytes, and every unit is a power of 1024.
func ParseMB(text string) (int, error) {
	match := regexp.MustCompile(`^(\d+(?:\.\d+)?)\s*(?:([kmgt])i?b?)?$`).
		FindStringSubmatch(strings.ToLower(strings.TrimSpace(text)))
	if match == nil {
		return 0, fmt.Errorf("%q is not a size; write megabytes (512) or add a unit (1.5GiB)", text)
	}
	number, _ := strconv.ParseFloat(match[1], 64) // the pattern admits only numbers
	size := math.Ceil(number * megabytesPer[match[2]])
	if size > maxMB {
		return 0, fmt.Errorf("%q is too large; a bare number is megabytes", text)
	}
	return int(size), nil
}

// FormatMB writes a size in megabytes with a unit that suits it.
func FormatMB(mb int) string {
	if mb < 10<<10 {
		return fmt.Sprintf("%d MiB", mb)
	}
	return fmt.Sprintf("%.1f GiB", float64(mb)/1024)
}

// FormatBytes writes a size in bytes with a unit that suits it.
func FormatBytes(bytes int64) string {
	if bytes < 10*MB {
		return fmt.Sprintf("%d KiB", (bytes+1023)>>10)
	}
	return FormatMB(int(bytes / MB))
}

// FormatShare writes bytes in use, as in "30 MiB of 300 MiB". Zero means that the use is unknown, or that there is no
// limit.
func FormatShare(used, limit int64) string {
	text := "-"
	if used > 0 {
		text = FormatBytes(used)
	}
	if limit > 0 {
		text += " of " + FormatBytes(limit)
	}
	return text
}

// ParseDuration reads "90" (seconds), "1h30m", "2d" or "4:00:00".
func ParseDuration(text string) (time.Duration, error) {
	if strings.Contains(text, " ") && regexp.MustCompile(`[\d.] +[\d.]`).MatchString(text) {
		return 0, notDuration(text) // "1 30" is not 130 seconds
	}
	spelled := strings.ReplaceAll(text, " ", "")
	var days time.Duration
	if count, rest, found := strings.Cut(spelled, "d"); found {
		day, err := time.ParseDuration(count + "h")
		if err != nil || day < 0 || day > 36500*time.Hour {
			return 0, notDuration(text)
		}
		days, spelled = 24*day, rest
		if rest == "" {
			return days, nil
		}
	} else if clock := strings.Split(spelled, ":"); len(clock) == 3 {
		spelled = clock[0] + "h" + clock[1] + "m" + clock[2] + "s"
	} else if strings.Trim(spelled, "0123456789.") == "" {
		spelled += "s"
	}
	duration, err := time.ParseDuration(spelled)
	if err != nil || duration < 0 || days+duration < 0 {
		return 0, notDuration(text)
	}
	return days + duration, nil
}

func notDuration(text string) error {
	return fmt.Errorf("%q is not a duration; write seconds (30), units (1h30m, 2d) or hours:minutes:seconds", text)
}

// FormatDuration writes a duration to about three significant digits.
func FormatDuration(d time.Duration) string {
	switch {
	case d < time.Second:
		return d.Round(time.Millisecond).String()
	case d < time.Minute:
		return d.Round(100 * time.Millisecond).String()
	}
	return d.Round(time.Second).String()
}

// Count writes "1 rank" or "4 ranks".
func Count(n int, noun string) string {
	if n == 1 {
		return "1 " + noun
	}
	return fmt.Sprintf("%d %ss", n, noun)
}

// FirstOf lists at most limit names, as in "a, b, and 3 more".
func FirstOf(names []string, limit int) string {
	if len(names) <= limit {
		return strings.Join(names, ", ")
	}
	return fmt.Sprintf("%s, and %d more", strings.Join(names[:limit], ", "), len(names)-limit)
}

// Ranks names ranks, as in "rank 3" or "ranks 0-2, 5".
func Ranks(ranks []int) string {
	const maxRuns = 8
	ranks = slices.Sorted(slices.Values(ranks))
	var runs []string
	for i := 0; i < len(ranks); i++ {
		first := i
		for i+1 < len(ranks) && ranks[i+1] == ranks[i]+1 {
			i++
		}
		if i > first+1 {
			runs = append(runs, fmt.Sprintf("%d-%d", ranks[first], ranks[i]))
		} else {
			runs = append(runs, strconv.Itoa(ranks[first]))
			i = first // two neighbours are listed separately
		}
	}
	switch {
	case len(ranks) == 1:
		return "rank " + runs[0]
	case len(runs) > maxRuns:
		return fmt.Sprintf("%s (%s, ...)", Count(len(ranks), "rank"), strings.Join(runs[:maxRuns], ", "))
	}
	return "ranks " + strings.Join(runs, ", ")
}
