package search

import (
	"encoding/json"
	"reflect"
	"testing"
)

func FuzzParseEventAgreesWithTheLibrary(f *testing.F) {
	for _, line := range []string{
		`{"v":1,"at":1234567890123456789,"id":0,"state":"running","params":{"a":[1,{"b":"\u00e9"}]}}`,
		`{"v":1,"id":3,"value":null}`, `{"v":1,"id":3,"placed":true}`,
		`{"v":1,"id":2,"state":"trained","scores":[0.1,-2e-3],"metrics":{"x":1}}`,
		`{"v":1,"id":2,"state":"failed","cause":{"reason":"error","message":"m"}}`,
		`{"v":1,"id":3,"value":1,"epoch":0,"step":20}`, `{"v":1,"id":3,"value":1,"epoch":0.5,"others":[null,2]}`,
		`{"v":1,"id":1.5}`, `{"v":1,"scores":[1,"2"]}`, `{"v":1,"scores":[]}`, `{"v":1,"id":99999999999999999999}`,
		`{"v":1,"id":`, `[1]`, `7`, ``, `{"v":1} {}`, `{"v":2,"more":1}`,
	} {
		f.Add([]byte(line))
	}
	f.Fuzz(func(t *testing.T, line []byte) {
		var want event
		wantErr := json.Unmarshal(line, &want)
		if got, _, err := parseEvent(string(line)); (err == nil) != (wantErr == nil) ||
			err == nil && !reflect.DeepEqual(got, want) {
			t.Errorf("got %+v and %v, want %+v and %v", got, err, want, wantErr)
		}
	})
}
