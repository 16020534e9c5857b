//! Throwaway servers, a fault proxy and the conformance suite.
