package kafka

import (
	"cmp"
	"context"
	"crypto/tls"
	"crypto/x509"
	"encoding/pem"
	"errors"
	"fmt"
	"net"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/youmark/pkcs8"
)

const tlsDialTimeout = 10 * time.Second // franz-go's default

// tlsDialer connects to brokers and verifies their certificates as librdkafka does.
type tlsDialer struct {
	roots                   *x509.CertPool // nil for the system's
	clientCertificates      []tls.Certificate
	verifyChain, verifyHost bool
}

func (s security) newTLSDialer() (*tlsDialer, error) {
	roots, err := s.loadRootCAs()
	if err != nil {
		return nil, err
	}
	clientCertificates, err := s.loadClientCertificates()
	if err != nil {
		return nil, err
	}
	algorithm, err := s.readChoice("ssl.endpoint.identification.algorithm", "https", "none")
	if err != nil {
		return nil, err
	}
	shouldVerify, err := strconv.ParseBool(cmp.Or(s["enable.ssl.certificate.verification"], "true"))
	if err != nil {
		return nil, errors.New("enable.ssl.certificate.verification: expected true or false")
	}
	return &tlsDialer{roots: roots, clientCertificates: clientCertificates, verifyChain: shouldVerify, verifyHost: algorithm != "none"}, nil
}

func (d *tlsDialer) dial(ctx context.Context, network, address string) (net.Conn, error) {
	host, _, err := net.SplitHostPort(address)
	if err != nil {
		return nil, err
	}
	dialer := tls.Dialer{NetDialer: &net.Dialer{Timeout: tlsDialTimeout}, Config: &tls.Config{
		MinVersion: tls.VersionTLS12, ServerName: host, Certificates: d.clientCertificates,
		InsecureSkipVerify: true, // VerifyConnection replaces the default verification, which ignores the Common Name
		VerifyConnection: func(state tls.ConnectionState) error {
			if err := d.verifyCertificates(state.PeerCertificates, host); err != nil {
				return &tls.CertificateVerificationError{UnverifiedCertificates: state.PeerCertificates, Err: err}
			}
			return nil
		},
	}}
	return dialer.DialContext(ctx, network, address)
}

// verifyCertificates checks a broker's certificates, of which the first is its own.
func (d *tlsDialer) verifyCertificates(certificates []*x509.Certificate, host string) error {
	if !d.verifyChain {
		return nil
	}
	leaf, intermediates := *certificates[0], x509.NewCertPool()
	for _, certificate := range certificates[1:] {
		intermediates.AddCert(certificate)
	}
	chains, err := leaf.Verify(x509.VerifyOptions{Roots: d.roots, Intermediates: intermediates})
	if err != nil || !d.verifyHost {
		return err
	}
	// Like OpenSSL, match the Common Name of a certificate that has no alternative name of the host's
	// type. Verify has not applied name constraints to it, so a chain with constraints gets no fallback.
	if name := leaf.Subject.CommonName; name != "" && len(leaf.DNSNames) == 0 && !slices.ContainsFunc(chains[0], hasNameConstraints) {
		leaf.DNSNames = []string{name}
		if ip := net.ParseIP(name); ip != nil && len(leaf.IPAddresses) == 0 {
			leaf.IPAddresses = []net.IP{ip}
		}
	}
	return leaf.VerifyHostname(host)
}

func hasNameConstraints(c *x509.Certificate) bool {
	return len(c.PermittedDNSDomains)+len(c.ExcludedDNSDomains)+len(c.PermittedIPRanges)+len(c.ExcludedIPRanges) > 0
}

// loadRootCAs returns nil for the system's root certificates.
func (s security) loadRootCAs() (*x509.CertPool, error) {
	if s.findSetKey(caKeys) == "" || s["ssl.ca.location"] == "probe" {
		return nil, nil
	}
	text, err := s.readPEM("ssl.ca")
	if err != nil {
		return nil, err
	}
	pool := x509.NewCertPool()
	if !pool.AppendCertsFromPEM(text) {
		return nil, fmt.Errorf("%s holds no certificate in PEM form", s.findSetKey(caKeys))
	}
	return pool, nil
}

func (s security) loadClientCertificates() ([]tls.Certificate, error) {
	if s.findSetKey(clientCertificateKeys) == "" {
		return nil, nil
	}
	certificate, err := s.readPEM("ssl.certificate")
	if err != nil {
		return nil, err
	}
	key, err := s.readPEM("ssl.key")
	if err != nil {
		return nil, err
	}
	if key, err = decryptKey(key, []byte(s["ssl.key.password"])); err != nil {
		return nil, errors.New("the client's key is encrypted, and ssl.key.password is missing or does not decrypt it")
	}
	pair, err := tls.X509KeyPair(certificate, key)
	if err != nil {
		return nil, fmt.Errorf("the client's certificate and key: %w", err)
	}
	return []tls.Certificate{pair}, nil
}

// readPEM returns the text of stem.pem, or of the file or directory stem.location.
func (s security) readPEM(keyPrefix string) ([]byte, error) {
	text, location := s[keyPrefix+".pem"], s[keyPrefix+".location"]
	switch {
	case (text == "") == (location == ""):
		return nil, fmt.Errorf("expected exactly one of %s.location and %[1]s.pem", keyPrefix)
	case text != "":
		return []byte(text), nil
	case strings.Contains(location, "-----BEGIN"):
		return nil, fmt.Errorf("%s.location holds PEM text, which belongs in %[1]s.pem", keyPrefix)
	}
	content, err := readFileOrDirectory(location)
	if err != nil {
		return nil, fmt.Errorf("%s.location: %w", keyPrefix, err)
	}
	return content, nil
}

func readFileOrDirectory(path string) ([]byte, error) {
	entries, err := os.ReadDir(path)
	if err != nil {
		return os.ReadFile(path)
	}
	var all []byte
	for _, entry := range entries {
		// Directories of certificates also hold subdirectories and stale links.
		if content, err := os.ReadFile(filepath.Join(path, entry.Name())); err == nil {
			all = append(append(all, content...), '\n')
		}
	}
	return all, nil
}

// decryptKey decrypts both formats that OpenSSL writes, and passes other text through.
func decryptKey(text, password []byte) ([]byte, error) {
	for block, rest := pem.Decode(text); block != nil; block, rest = pem.Decode(rest) {
		switch {
		case block.Type == "ENCRYPTED PRIVATE KEY":
			key, err := pkcs8.ParsePKCS8PrivateKey(block.Bytes, password)
			if err != nil {
				return nil, err
			}
			der, err := x509.MarshalPKCS8PrivateKey(key)
			return pem.EncodeToMemory(&pem.Block{Type: "PRIVATE KEY", Bytes: der}), err
		case block.Headers["DEK-Info"] != "":
			der, err := x509.DecryptPEMBlock(block, password) //nolint:staticcheck // librdkafka reads this old form, so sites have it
			return pem.EncodeToMemory(&pem.Block{Type: block.Type, Bytes: der}), err
		}
	}
	return text, nil
}
