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

// streams holds torchrun's bit masks, 1 for stdout and 2 for stderr. The key is a local rank, or everyRank.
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
	bit := map[spec.Stream]int{spec.Stdout: 1, spec.Stderr: 2}[s.Stream]
	return (masks[everyRank]|masks[s.Rank%c.role.Procs])&bit != 0
}

func (v values) console(role spec.Role, template string) (Console, error) {
	hostname, _ := os.Hostname()
	c := Console{role: role, only: map[int]bool{}}
	template = cmp.Or(template, "[${role_name}${local_rank}]:")
	c.template = strings.NewReplacer("${role_name}", v["role"], "${hostname}", hostname).Replace(template)
	for _, item := range keyvalue.List(v["local-ranks-filter"]) {
		rank, err := parseCount("--local-ranks-filter", item)
		if err != nil {
			return c, err
		}
		c.only[rank] = true
	}
	var errs [2]error
	c.redirected, errs[0] = v.streams("redirects")
	c.tee, errs[1] = v.streams("tee")
	return c, cmp.Or(errs[:]...)
}

// Shows reports whether a source is shown. A template's output always is, since every rank would have printed it.
func (c Console) Shows(s logs.Source) bool {
	if s.Rank < 0 {
		return true
	}
	return (len(c.only) == 0 || c.only[s.Rank%c.role.Procs]) && (c.has(c.tee, s) || !c.has(c.redirected, s))
}

// Prefix returns what goes before a source's lines.
func (c Console) Prefix(s logs.Source) string {
	if s.Rank < 0 || !c.has(c.tee, s) {
		return ""
	}
	local, global := strconv.Itoa(s.Rank%c.role.Procs), strconv.Itoa(s.Rank)
	return strings.NewReplacer("${local_rank}", local, "${rank}", global).Replace(c.template)
}
