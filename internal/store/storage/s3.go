package storage

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"net/url"
	"path"
	"strings"

	"github.com/minio/minio-go/v7"
	"github.com/minio/minio-go/v7/pkg/credentials"
)

type bucket struct {
	client       *minio.Client
	name, prefix string
}

func newBucket(location string, env map[string]string) (Store, error) {
	own := cmp.Or(env["AWS_ENDPOINT_URL_S3"], env["AWS_ENDPOINT_URL"])
	endpoint, err := url.Parse(cmp.Or(own, "https://s3.amazonaws.com"))
	if err != nil || endpoint.Scheme != "http" && endpoint.Scheme != "https" {
		return nil, fmt.Errorf("AWS_ENDPOINT_URL=%q is not an http:// or https:// address", own)
	}
	sources := []credentials.Provider{
		&credentials.Static{Value: credentials.Value{
			AccessKeyID: env["AWS_ACCESS_KEY_ID"], SecretAccessKey: env["AWS_SECRET_ACCESS_KEY"],
			SessionToken: env["AWS_SESSION_TOKEN"], SignerType: credentials.SignatureV4,
		}},
		&credentials.FileAWSCredentials{Filename: env["AWS_SHARED_CREDENTIALS_FILE"], Profile: env["AWS_PROFILE"]},
	}
	// Only Amazon's own S3 accepts the machine's or the pod's IAM role, so it is not fetched for another endpoint.
	if own == "" && !strings.EqualFold(env["AWS_EC2_METADATA_DISABLED"], "true") {
		sources = append(sources, &credentials.IAM{})
	}
	b := bucket{}
	b.name, b.prefix, _ = strings.Cut(strings.TrimPrefix(location, s3Scheme), "/")
	b.client, err = minio.New(endpoint.Host, &minio.Options{
		Creds: credentials.NewChainCredentials(sources), Secure: endpoint.Scheme == "https",
		Region: cmp.Or(env["AWS_REGION"], env["AWS_DEFAULT_REGION"]),
	})
	return b, err
}

func (b bucket) key(name string) string { return strings.TrimPrefix(path.Join(b.prefix, name), "/") }

func (b bucket) Locate(name string) string { return s3Scheme + path.Join(b.name, b.key(name)) }

func (b bucket) explain(name string, err error) error {
	switch minio.ToErrorResponse(err).Code {
	case minio.NoSuchKey:
		err = fs.ErrNotExist
	case minio.AccessDenied, minio.InvalidAccessKeyID, minio.SignatureDoesNotMatch:
		const hint = "check AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY, which a container gets only as secrets"
		err = fmt.Errorf("%w (%s)", err, hint)
	}
	if err != nil {
		return fmt.Errorf("%s: %w", b.Locate(name), err)
	}
	return nil
}

func (b bucket) Put(ctx context.Context, name string, content io.Reader, size int64) error {
	_, err := b.client.PutObject(ctx, b.name, b.key(name), content, size, minio.PutObjectOptions{})
	return b.explain(name, err)
}

func (b bucket) Open(ctx context.Context, name string) (io.ReadCloser, error) {
	content, _, _, err := minio.Core{Client: b.client}.GetObject(ctx, b.name, b.key(name), minio.GetObjectOptions{})
	return content, b.explain(name, err)
}

func (b bucket) List(ctx context.Context) (names []string, err error) {
	top := b.key("") + "/"
	for object := range b.client.ListObjectsIter(ctx, b.name, minio.ListObjectsOptions{Prefix: top}) {
		if object.Err != nil {
			return nil, b.explain("", object.Err)
		}
		names = append(names, strings.TrimSuffix(strings.TrimPrefix(object.Key, top), "/"))
	}
	return names, ctx.Err()
}

func (b bucket) Move(ctx context.Context, from, to string) error {
	// Unlike CopyObject, this takes an object of over 5 GiB.
	_, err := b.client.ComposeObject(ctx,
		minio.CopyDestOptions{Bucket: b.name, Object: b.key(to)},
		minio.CopySrcOptions{Bucket: b.name, Object: b.key(from)})
	if err == nil {
		err = b.client.RemoveObject(ctx, b.name, b.key(from), minio.RemoveObjectOptions{})
	}
	return b.explain(from, err)
}

func (b bucket) Remove(ctx context.Context, name string) error {
	inside := minio.ListObjectsOptions{Prefix: b.key(name) + "/", Recursive: true}
	for object := range b.client.ListObjectsIter(ctx, b.name, inside) {
		err := object.Err
		if err == nil {
			err = b.client.RemoveObject(ctx, b.name, object.Key, minio.RemoveObjectOptions{})
		}
		if err != nil {
			return b.explain(name, err)
		}
	}
	err := b.explain(name, b.client.RemoveObject(ctx, b.name, b.key(name), minio.RemoveObjectOptions{}))
	if errors.Is(err, fs.ErrNotExist) {
		return nil
	}
	return err
}
