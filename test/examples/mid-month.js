// Preloaded before an example, so that no day or month ends while it runs, in UTC or in New York.
const trueNow = Date.now;
const shiftMs = Date.UTC(2026, 0, 15, 12) - trueNow();
Date.now = () => trueNow() + shiftMs;
