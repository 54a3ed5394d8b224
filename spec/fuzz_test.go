package spec

import (
	"errors"
	"fmt"
	"slices"
	"strings"
	"testing"
)

func FuzzParseMounts(f *testing.F) {
	for _, seed := range []string{
		"type=bind,src=~/h,dst=/c,readonly,type=device,src=/dev/x,perm=rw",
		"type=volume,source=v,target=/v,read_only=no", "src=a", "type=",
	} {
		f.Add(seed)
	}
	f.Fuzz(func(t *testing.T, text string) {
		mounts, _ := ParseMounts(text, "/home")
		written := ""
		for _, m := range mounts {
			written += fmt.Sprintf("type=%s,src=%s,dst=%s,readonly=%t,perm=%s,", m.Type, m.Src, m.Dst, m.ReadOnly,
				m.Permissions)
		}
		if again, err := ParseMounts(written, "/home"); err != nil || !slices.Equal(again, mounts) {
			t.Errorf("%v became %v, %v", mounts, again, err)
		}
	})
}

func FuzzParseHandle(f *testing.F) {
	for _, seed := range []string{"local://corral/a", "k:///ns:a", "k://s/a/b", "k://a", "://s/a", "k://s/"} {
		f.Add(seed)
	}
	f.Fuzz(func(t *testing.T, text string) {
		handle, err := ParseHandle(text)
		if errors.As(err, new(*HandleError)) {
			return
		}
		again, _ := ParseHandle(handle.String())
		if again != handle || handle.ID == "" || strings.Contains(handle.ID, "/") {
			t.Errorf("got %#v, %v, and then %#v", handle, err, again)
		}
	})
}

// FuzzMacros checks that any text can be escaped, and that a macro beside it still expands.
func FuzzMacros(f *testing.F) {
	for _, seed := range []string{"${app_id}", "$${replica_id}$$", "$app_id ${${rank0_env}}", "${img_root"} {
		f.Add(seed)
	}
	f.Fuzz(func(t *testing.T, text string) {
		escaped := text
		for _, macro := range []string{MacroImgRoot, MacroAppID, MacroReplicaID, MacroRank0Env} {
			escaped = strings.ReplaceAll(escaped, macro, "$"+macro)
		}
		if got := (Macros{AppID: text}).Apply(Role{Entrypoint: MacroAppID + escaped}).Entrypoint; got != text+text {
			t.Errorf("got %q", got)
		}
	})
}
