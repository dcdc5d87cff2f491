"""Passes from Program to Program that, unlike `rewrites`, may take apart or make loops and branches."""
