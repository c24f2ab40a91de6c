"""The papers' tables and figures, rebuilt from raw files through privjax's public interface."""
