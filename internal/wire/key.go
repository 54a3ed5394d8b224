package wire

import (
	"context"
	"crypto/ed25519"
	"crypto/rand"
	"crypto/tls"
	"crypto/x509"
	"encoding/pem"
	"fmt"
	"net"
	"os"
	"time"
)

const certifiedName = "corral"

// NewKey returns a job's key: a self-signed certificate and its private key,
// in PEM. Holding it is what makes a peer part of the job.
func NewKey() ([]byte, error) {
	public, private, err := ed25519.GenerateKey(nil)
	if err != nil {
		return nil, err
	}
	// The key ends with its job, so validity need not depend on hosts' clocks.
	template := &x509.Certificate{
		DNSNames:    []string{certifiedName},
		NotBefore:   time.Unix(0, 0),
		NotAfter:    time.Date(9999, time.December, 31, 0, 0, 0, 0, time.UTC),
		KeyUsage:    x509.KeyUsageDigitalSignature,
		ExtKeyUsage: []x509.ExtKeyUsage{x509.ExtKeyUsageServerAuth, x509.ExtKeyUsageClientAuth},
	}
	certificate, err := x509.CreateCertificate(rand.Reader, template, template, public, private)
	if err != nil {
		return nil, err
	}
	encoded, err := x509.MarshalPKCS8PrivateKey(private)
	if err != nil {
		return nil, err
	}
	return append(
		pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: certificate}),
		pem.EncodeToMemory(&pem.Block{Type: "PRIVATE KEY", Bytes: encoded})...,
	), nil
}

// A Key makes connections on which both ends prove that they hold it.
type Key struct{ config *tls.Config }

// LoadKey reads a file that holds what NewKey returned.
func LoadKey(path string) (Key, error) {
	data, err := os.ReadFile(path)
	if err != nil {
		return Key{}, err
	}
	pair, err := tls.X509KeyPair(data, data)
	if err != nil {
		return Key{}, fmt.Errorf("read %s: %w", path, err)
	}
	trusted := x509.NewCertPool()
	trusted.AddCert(pair.Leaf)
	return Key{&tls.Config{
		MinVersion:             tls.VersionTLS13,
		Certificates:           []tls.Certificate{pair},
		ServerName:             certifiedName,
		RootCAs:                trusted,
		ClientCAs:              trusted,
		ClientAuth:             tls.RequireAndVerifyClientCert,
		SessionTicketsDisabled: true,
	}}, nil
}

// Listen listens on a TCP address. A stranger's connection fails at its first read.
func (k Key) Listen(address string) (net.Listener, error) {
	return tls.Listen("tcp", address, k.config)
}

// Dial connects to a listener that holds the same key.
func (k Key) Dial(ctx context.Context, address string) (net.Conn, error) {
	return (&tls.Dialer{Config: k.config}).DialContext(ctx, "tcp", address)
}

// Secure is Dial over a connection that is made already. It closes conn if it fails.
func (k Key) Secure(ctx context.Context, conn net.Conn) (net.Conn, error) {
	secured := tls.Client(conn, k.config)
	if err := secured.HandshakeContext(ctx); err != nil {
		_ = conn.Close()
		return nil, err
	}
	return secured, nil
}
