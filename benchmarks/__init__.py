"""Measurements of privjax through its public interface, beside its peers."""
