package kafka_test

import (
	"context"
	"crypto/ecdsa"
	"crypto/elliptic"
	"crypto/rand"
	"crypto/tls"
	"crypto/x509"
	"crypto/x509/pkix"
	"encoding/pem"
	"fmt"
	"maps"
	"net"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kfake"
	"github.com/youmark/pkcs8"

	"nxwriter/internal/kafka"
)

const secret = "s3cret, with spaces"

type properties = map[string]string

func orPanic[T any](value T, err error) T {
	if err != nil {
		panic(err)
	}
	return value
}

func encodePEM(kind string, der []byte) string {
	return string(pem.EncodeToMemory(&pem.Block{Type: kind, Bytes: der}))
}

func writeTempFile(t *testing.T, text string) string {
	path := filepath.Join(t.TempDir(), "file.pem")
	if err := os.WriteFile(path, []byte(text), 0o600); err != nil {
		t.Fatal(err)
	}
	return path
}

// newSelfSigned makes a certificate that is its own authority.
func newSelfSigned(ip string) (certificate tls.Certificate, text string) {
	return signTemplate(&x509.Certificate{IPAddresses: []net.IP{net.ParseIP(ip)}})
}

func signTemplate(template *x509.Certificate) (certificate tls.Certificate, text string) {
	key := orPanic(ecdsa.GenerateKey(elliptic.P256(), rand.Reader))
	template.NotAfter, template.IsCA, template.BasicConstraintsValid = time.Now().Add(time.Hour), true, true
	der := orPanic(x509.CreateCertificate(rand.Reader, template, template, key.Public(), key))
	return tls.Certificate{Certificate: [][]byte{der}, PrivateKey: key}, encodePEM("CERTIFICATE", der)
}

func pingBroker(t *testing.T, givenProperties properties, options ...kfake.Opt) error {
	cluster := orPanic(kfake.NewCluster(append(options, kfake.NumBrokers(1))...))
	defer cluster.Close()
	config, _, err := kafka.NewConfig(cluster.ListenAddrs(), givenProperties)
	if configText := fmt.Sprintf("%v %+[1]v %#[1]v %v", config, err); strings.Contains(configText, "s3cret") {
		t.Errorf("the secret is in %s", configText)
	}
	if err != nil {
		return err
	}
	client := orPanic(config.Client())
	defer client.Close()
	ctx, cancel := context.WithTimeout(t.Context(), time.Minute)
	defer cancel()
	return client.Ping(ctx)
}

func assertError(t *testing.T, name string, err error, part string) {
	t.Helper()
	if (err == nil) != (part == "") || !strings.Contains(fmt.Sprint(err), part) {
		t.Errorf("%s: got error %v, expected %q", name, err, part)
	}
}

func TestSASL(t *testing.T) {
	certificate, authority := newSelfSigned("127.0.0.1")
	for _, mechanism := range []string{"PLAIN", "SCRAM-SHA-256", "SCRAM-SHA-512"} {
		broker := []kfake.Opt{kfake.EnableSASL(), kfake.Superuser(mechanism, "writer", secret)}
		givenProperties := properties{"security.protocol": "sasl_plaintext", "sasl.mechanisms": mechanism, "sasl.username": "writer", "sasl.password": secret}
		assertError(t, mechanism, pingBroker(t, givenProperties, broker...), "")

		broker = append(broker, kfake.TLS(&tls.Config{Certificates: []tls.Certificate{certificate}}))
		givenProperties["security.protocol"], givenProperties["ssl.ca.pem"] = "SASL_SSL", authority
		assertError(t, mechanism+" over TLS", pingBroker(t, givenProperties, broker...), "")

		givenProperties["sasl.password"] = "wrong"
		if pingBroker(t, givenProperties, broker...) == nil {
			t.Errorf("%s: a wrong password was accepted", mechanism)
		}
	}
}

func TestBrokerCertificate(t *testing.T) {
	right, rightText := newSelfSigned("127.0.0.1")
	wrongNameCertificate, misnamedText := newSelfSigned("127.0.0.2")
	const identificationKey = "ssl.endpoint.identification.algorithm"
	for name, c := range map[string]struct {
		serverCertificate tls.Certificate
		givenProperties   properties
		expectedError     string
	}{
		"file":                     {right, properties{"ssl.ca.location": writeTempFile(t, rightText)}, ""},
		"directory":                {right, properties{"ssl.ca.location": filepath.Dir(writeTempFile(t, rightText))}, ""},
		"system authorities":       {right, properties{}, "unknown authority"},
		"other host":               {wrongNameCertificate, properties{"ssl.ca.pem": misnamedText}, "127.0.0.2"},
		"other host allowed":       {wrongNameCertificate, properties{"ssl.ca.pem": misnamedText, identificationKey: "none"}, ""},
		"signer is still verified": {wrongNameCertificate, properties{"ssl.ca.pem": rightText, identificationKey: "none"}, "unknown authority"},
		"no verification":          {wrongNameCertificate, properties{"enable.ssl.certificate.verification": "false"}, ""},
	} {
		c.givenProperties["security.protocol"] = "SSL"
		assertError(t, name, pingBroker(t, c.givenProperties, kfake.TLS(&tls.Config{Certificates: []tls.Certificate{c.serverCertificate}})), c.expectedError)
	}
}

func TestCommonNameIsMatchedOnlyWithoutAlternativeNames(t *testing.T) {
	for name, c := range map[string]struct {
		host, commonName string
		template         x509.Certificate
		expectedError    string
	}{
		"host name":          {"localhost", "LocalHost", x509.Certificate{}, ""},
		"IP address":         {"127.0.0.1", "127.0.0.1", x509.Certificate{}, ""},
		"another host":       {"localhost", "kafka", x509.Certificate{}, "x509"},
		"another DNS name":   {"localhost", "localhost", x509.Certificate{DNSNames: []string{"kafka"}}, "valid for kafka"},
		"another IP address": {"127.0.0.1", "127.0.0.1", x509.Certificate{IPAddresses: []net.IP{{127, 0, 0, 2}}}, "valid for 127.0.0.2"},
		"constrained signer": {"localhost", "localhost", x509.Certificate{PermittedDNSDomains: []string{"kafka"}}, "x509"},
	} {
		c.template.Subject = pkix.Name{CommonName: c.commonName}
		certificate, text := signTemplate(&c.template)
		cluster := orPanic(kfake.NewCluster(kfake.NumBrokers(1), kfake.TLS(&tls.Config{Certificates: []tls.Certificate{certificate}})))
		address := strings.Replace(cluster.ListenAddrs()[0], "127.0.0.1", c.host, 1)
		config, _, err := kafka.NewConfig([]string{"SSL://" + address}, properties{"security.protocol": "ssl", "ssl.ca.pem": text})
		client := orPanic(orPanic(config, err).Client())
		assertError(t, name, client.Ping(t.Context()), c.expectedError)
		client.Close()
		cluster.Close()
	}
}

func TestClientCertificate(t *testing.T) {
	certificate, text := newSelfSigned("127.0.0.1")
	trustedPool := x509.NewCertPool()
	trustedPool.AppendCertsFromPEM([]byte(text))
	broker := kfake.TLS(&tls.Config{Certificates: []tls.Certificate{certificate}, ClientAuth: tls.RequireAndVerifyClientCert, ClientCAs: trustedPool})

	der := orPanic(x509.MarshalECPrivateKey(certificate.PrivateKey.(*ecdsa.PrivateKey)))
	modern := encodePEM("ENCRYPTED PRIVATE KEY", orPanic(pkcs8.MarshalPrivateKey(certificate.PrivateKey, []byte(secret), nil)))
	legacy := orPanic(x509.EncryptPEMBlock(rand.Reader, "EC PRIVATE KEY", der, []byte(secret), x509.PEMCipherAES256)) //nolint:staticcheck // the form under test
	for name, c := range map[string]struct {
		givenProperties properties
		expectedError   string
	}{
		"plain key":      {properties{"ssl.key.pem": encodePEM("EC PRIVATE KEY", der)}, ""},
		"PKCS 8":         {properties{"ssl.key.location": writeTempFile(t, modern), "ssl.key.password": secret}, ""},
		"legacy":         {properties{"ssl.key.pem": string(pem.EncodeToMemory(legacy)), "ssl.key.password": secret}, ""},
		"wrong password": {properties{"ssl.key.pem": modern, "ssl.key.password": "s3cret"}, "ssl.key.password"},
		"no password":    {properties{"ssl.key.pem": modern}, "ssl.key.password"},
		"no key":         {properties{}, "ssl.key.location"},
	} {
		maps.Copy(c.givenProperties, properties{"security.protocol": "SSL", "ssl.ca.pem": text, "ssl.certificate.location": writeTempFile(t, text)})
		assertError(t, name, pingBroker(t, c.givenProperties, broker), c.expectedError)
	}
}

func TestInvalidSecurityProperties(t *testing.T) {
	for expectedError, givenProperties := range map[string]properties{
		`"sasl.kerberos.keytab"`:                  {"sasl.kerberos.keytab": secret},
		`"secuirty.protocol"`:                     {"secuirty.protocol": "SSL"},
		`"SASL_PLAIN_PASSWORD"`:                   {"SASL_PLAIN_PASSWORD": secret},
		"security.protocol: expected one of":      {"security.protocol": secret},
		"sasl.password would be unused":           {"sasl.password": secret},
		"sasl.username would be unused":           {"security.protocol": "SSL", "sasl.username": "writer"},
		"ssl.ca.location would be unused":         {"ssl.ca.location": "ca.pem"},
		"ssl.key.pem would be unused":             {"security.protocol": "PLAINTEXT", "ssl.key.pem": secret},
		"sasl.mechanism: expected one of":         {"security.protocol": "SASL_SSL", "sasl.mechanism": "GSSAPI"},
		"both sasl.username and sasl.password":    {"security.protocol": "SASL_SSL", "sasl.mechanism": "PLAIN", "sasl.password": secret},
		"ssl.ca.location: open missing.pem":       {"security.protocol": "SSL", "ssl.ca.location": "missing.pem"},
		"ssl.ca.pem holds no certificate":         {"security.protocol": "SSL", "ssl.ca.pem": secret},
		"quote values that hold spaces or commas": {"s3cret": "the rest of a password"},
	} {
		assertError(t, expectedError, pingBroker(t, givenProperties), expectedError)
	}
}
