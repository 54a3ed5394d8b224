package storage

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"net/http"
	"net/http/httptest"
	"path/filepath"
	"slices"
	"strings"
	"testing"
)

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func expectList(t *testing.T, store Store, want ...string) {
	t.Helper()
	if names, err := store.List(t.Context()); err != nil || !slices.Equal(names, want) {
		t.Errorf("it lists %q, %v; want %q", names, err, want)
	}
}

func expectFile(t *testing.T, store Store, name, want string) {
	t.Helper()
	if data, err := Read(t.Context(), store, name); err != nil || string(data) != want {
		t.Errorf("%s holds %q, %v; want %q", name, data, err, want)
	}
}

func TestAFolderNeedNotExistAndHoldsNestedNames(t *testing.T) {
	ctx, store := t.Context(), Folder(filepath.Join(t.TempDir(), "new"))
	expectList(t, store)
	must(t, store.Remove(ctx, "absent"))
	if _, err := store.Open(ctx, "absent"); !errors.Is(err, fs.ErrNotExist) {
		t.Errorf("opening a missing file: %v", err)
	}
	must(t, Write(ctx, store, "a/one", "1"))
	must(t, Write(ctx, store, "a/two", "2"))
	must(t, store.Move(ctx, "a/one", "b/deep/file"))
	must(t, store.Move(ctx, "a/two", "b/deep/file"))
	expectFile(t, store, "b/deep/file", "2")
	must(t, store.Remove(ctx, "b"))
	expectList(t, store, "a")
}

func TestAFailedPutLeavesTheOldFileAndNothingElse(t *testing.T) {
	cancelled, cancel := context.WithCancel(t.Context())
	cancel()
	for _, store := range []Store{Folder(t.TempDir()), Scratch{Folder(t.TempDir())}} {
		must(t, Write(t.Context(), store, "file", "old"))
		if store.Put(t.Context(), "file", strings.NewReader("short"), 100) == nil {
			t.Errorf("%T stored content that ended early", store)
		}
		if Write(cancelled, store, "file", "new") == nil {
			t.Errorf("%T stored content after it was cancelled", store)
		}
		expectFile(t, store, "file", "old")
		expectList(t, store, "file")
	}
}

// fakeBucket returns a store at s3://bucket/runs/one, whose server is handler.
func fakeBucket(t *testing.T, handler http.HandlerFunc) Store {
	server := httptest.NewServer(handler)
	t.Cleanup(server.Close)
	store, err := New("s3://bucket/runs/one", map[string]string{
		"AWS_ENDPOINT_URL": server.URL, "AWS_REGION": "test", "AWS_EC2_METADATA_DISABLED": "true",
		"AWS_ACCESS_KEY_ID": "key", "AWS_SECRET_ACCESS_KEY": "secret",
	})
	must(t, err)
	return store
}

func TestS3ListsOnlyItsOwnPrefix(t *testing.T) {
	store := fakeBucket(t, func(w http.ResponseWriter, r *http.Request) {
		// Without the last slash, the run "one" would also list the run "one-more".
		if prefix := r.FormValue("prefix"); prefix != "runs/one/" {
			t.Errorf("it asks for %q", prefix)
		}
		fmt.Fprint(w, `<ListBucketResult><Contents><Key>runs/one/c.json</Key></Contents>
			<CommonPrefixes><Prefix>runs/one/c/</Prefix></CommonPrefixes></ListBucketResult>`)
	})
	expectList(t, store, "c.json", "c")
}

func TestS3ErrorsNameTheObjectAndTheRemedy(t *testing.T) {
	for _, c := range []struct {
		code    string
		status  int
		missing bool
		says    string
	}{
		{"NoSuchKey", http.StatusNotFound, true, "s3://bucket/runs/one/file"},
		{"NoSuchBucket", http.StatusNotFound, false, "s3://bucket/runs/one/file"},
		{"AccessDenied", http.StatusForbidden, false, "check AWS_ACCESS_KEY_ID"},
	} {
		store := fakeBucket(t, func(w http.ResponseWriter, _ *http.Request) {
			w.WriteHeader(c.status)
			fmt.Fprintf(w, "<Error><Code>%s</Code></Error>", c.code)
		})
		_, err := store.Open(t.Context(), "file")
		if errors.Is(err, fs.ErrNotExist) != c.missing || !strings.Contains(fmt.Sprint(err), c.says) {
			t.Errorf("%s gives %v", c.code, err)
		}
	}
}

func TestAnS3EndpointNeedsAScheme(t *testing.T) {
	_, err := New("s3://bucket", map[string]string{"AWS_ENDPOINT_URL": "localhost:9000"})
	if !strings.Contains(fmt.Sprint(err), "is not an http:// or https:// address") {
		t.Errorf("got %v", err)
	}
}
