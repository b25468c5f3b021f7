// Tells the server the reader's time zone. Until it knows, each time names the server's own.
{
  const minutes = -new Date().getTimezoneOffset();
  const cookie = `loopd-zone=${Intl.DateTimeFormat().resolvedOptions().timeZone}|${minutes}`;
  const isStored = () => document.cookie.split("; ").includes(cookie);
  if (!isStored()) {
    document.cookie = `${cookie}; path=/; max-age=31536000; samesite=lax`;
    if (isStored() && Number(document.currentScript.dataset.minutes) !== minutes) location.reload();
  }
}
