"""Rank captions by the probability that they mismatch their photos, and name the suspect words."""

lazy from naaf_spec.audit.auditing import audit_captions
lazy from naaf_spec.audit.results import Audit, AuditedCaption, AuditedWord

__all__ = ["Audit", "AuditedCaption", "AuditedWord", "audit_captions"]
