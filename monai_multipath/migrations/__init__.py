"""Every reader of an older stored format.

``models`` and ``records`` turn stored dictionaries into today's, and are called by the code that loads them.
``results``, ``samples`` and ``configs`` rebuild what a folder did not store, and so stand above ``apps``.
"""
