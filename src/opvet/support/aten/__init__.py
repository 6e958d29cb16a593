"""PyTorch's back ends: their registrations, and the calls that reach each kernel."""
