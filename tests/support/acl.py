"""POSIX ACLs, as the kernel stores them."""

import struct

ACL, DEFAULT_ACL = "system.posix_acl_access", "system.posix_acl_default"


def acl_for_user(uid):
    """The owner and that user may read, and the file's group may not. See acl(5)."""
    nobody = 2**32 - 1
    entries = [(0x01, 6, nobody), (0x02, 4, uid), (0x04, 0, nobody), (0x10, 4, nobody)]
    entries.append((0x20, 0, nobody))
    return struct.pack("<I", 2) + b"".join(struct.pack("<HHI", *entry) for entry in entries)
