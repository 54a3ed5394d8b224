package torchrun

import (
	"cmp"
	"fmt"
	"os"
	"strconv"
	"strings"

	"github.com/corral-ml/corral/internal/store/logs"
	"github.com/corral-ml/corral/internal/text/keyvalue"
	"github.com/corral-ml/corral/spec"
)

// A Console says which of a node's output is shown, and how. All of it is logged.
type Console struct {
	role            spec.Role
	redirected, tee streams
	only            map[int]bool
	template        string
}

// streams holds torchrun's masks, 1 for stdout and 2 for stderr, by local rank or for everyRank.
type streams map[int]int

const everyRank = -1

func (v values) streams(name string) (streams, error) {
	masks := streams{}
	for _, item := range keyvalue.List(v[name]) {
		rank, mask, found := strings.Cut(item, ":")
		if !found {
			rank, mask = strconv.Itoa(everyRank), item
		}
		number, err := strconv.Atoi(rank)
		if err != nil || len(mask) != 1 || mask < "0" || mask > "3" {
			return nil, fmt.Errorf("--%s is 0, 1, 2 or 3, or those by local rank as in 0:1,1:3; not %q", name, v[name])
		}
		masks[number] = int(mask[0] - '0')
	}
	return masks, nil
}

func (c Console) has(masks streams, s logs.Source) bool {
	return (masks[everyRank]|masks[s.Rank%c.role.Procs])&map[spec.Stream]int{spec.Stdout: 1, spec.Stderr: 2}[s.Stream] != 0
}

func (v values) console(role spec.Role, template string) (Console, error) {
	hostname, _ := os.Hostname()
	c := Console{role: role, only: map[int]bool{}}
	c.template = strings.NewReplacer("${role_name}", v["role"], "${hostname}", hostname).Replace(cmp.Or(template, "[${role_name}${local_rank}]:"))
	for _, item := range keyvalue.List(v["local-ranks-filter"]) {
		rank, err := whole("--local-ranks-filter", item)
		if c.only[rank] = true; err != nil {
			return c, err
		}
	}
	var errs [2]error
	c.redirected, errs[0] = v.streams("redirects")
	c.tee, errs[1] = v.streams("tee")
	return c, cmp.Or(errs[:]...)
}

// Shows reports whether a source is shown. A template's output always is, since it stands for every rank's.
func (c Console) Shows(s logs.Source) bool {
	return s.Rank < 0 || (len(c.only) == 0 || c.only[s.Rank%c.role.Procs]) && (c.has(c.tee, s) || !c.has(c.redirected, s))
}

// Prefix returns what goes before a source's lines.
func (c Console) Prefix(s logs.Source) string {
	if s.Rank < 0 || !c.has(c.tee, s) {
		return ""
	}
	return strings.NewReplacer("${local_rank}", strconv.Itoa(s.Rank%c.role.Procs), "${rank}", strconv.Itoa(s.Rank)).Replace(c.template)
}
