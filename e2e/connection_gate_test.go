package e2e_test

import (
	"crypto/ed25519"
	"crypto/rand"
	"crypto/tls"
	"crypto/x509"
	"crypto/x509/pkix"
	"encoding/pem"
	"io"
	"log"
	"net"
	"net/http"
	"net/http/httptest"
	"net/http/httputil"
	"net/url"
	"os"
	"path/filepath"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
)

// A certificate is in memory and in two PEM files.
type certificate struct {
	tls.Certificate
	file, keyFile string
}

// issue makes a certificate for loopback that lasts so much longer. With no issuer it is an authority's.
func issue(t *testing.T, issuer *certificate, lasts time.Duration) *certificate {
	t.Helper()
	public, private, err := ed25519.GenerateKey(nil)
	require.NoError(t, err)
	template := &x509.Certificate{
		Subject: pkix.Name{CommonName: rand.Text()}, IPAddresses: []net.IP{net.IPv4(127, 0, 0, 1)},
		NotBefore: time.Now().Add(-24 * time.Hour), NotAfter: time.Now().Add(lasts),
		IsCA: issuer == nil, BasicConstraintsValid: true,
	}
	signer := tls.Certificate{Leaf: template, PrivateKey: private}
	if issuer != nil {
		signer = issuer.Certificate
	}
	der, err := x509.CreateCertificate(rand.Reader, template, signer.Leaf, public, signer.PrivateKey)
	require.NoError(t, err)
	key, err := x509.MarshalPKCS8PrivateKey(private)
	require.NoError(t, err)

	dir := t.TempDir()
	c := &certificate{file: filepath.Join(dir, "cert.pem"), keyFile: filepath.Join(dir, "key.pem")}
	require.NoError(t, os.WriteFile(c.file, pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: der}), 0o600))
	require.NoError(t, os.WriteFile(c.keyFile, pem.EncodeToMemory(&pem.Block{Type: "PRIVATE KEY", Bytes: key}), 0o600))
	c.Certificate, err = tls.LoadX509KeyPair(c.file, c.keyFile)
	require.NoError(t, err)
	return c
}

const gateKey = "the-api-key"

// startGate puts a proxy before a Temporal, and returns its address. It wants a client certificate
// from the authority, and gateKey.
func startGate(t *testing.T, temporal string, own, authority *certificate) string {
	t.Helper()
	quiet := log.New(io.Discard, "", 0)
	backend := &http.Transport{Protocols: new(http.Protocols)}
	backend.Protocols.SetUnencryptedHTTP2(true)
	proxy := httputil.NewSingleHostReverseProxy(&url.URL{Scheme: "http", Host: temporal})
	proxy.Transport, proxy.ErrorLog = backend, quiet
	gate := httptest.NewUnstartedServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if key := r.Header.Get("Authorization"); key != "Bearer "+gateKey {
			w.Header().Set("Content-Type", "application/grpc")
			w.Header().Set("Grpc-Status", "16")
			w.Header().Set("Grpc-Message", "unknown key "+key)
			return
		}
		proxy.ServeHTTP(w, r)
	}))
	gate.EnableHTTP2, gate.Config.ErrorLog = true, quiet
	gate.TLS = &tls.Config{Certificates: []tls.Certificate{own.Certificate}, ClientAuth: tls.RequireAndVerifyClientCert, ClientCAs: x509.NewCertPool()}
	gate.TLS.ClientCAs.AddCert(authority.Leaf)
	gate.StartTLS()
	t.Cleanup(func() { gate.Close(); backend.CloseIdleConnections() })
	return gate.Listener.Addr().String()
}
