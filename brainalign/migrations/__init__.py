"""All that is known of earlier releases' formats. The rest of the package reads only today's."""
